"""Policies from YAML files behind `create_policy_server`, compared with what version 0.2.0 stored."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from policies.remote.mock_servers import TIMEOUT_S, create_client, run_server
from sim.scene_fixtures import RULES

import wandersplat as ws
from wandersplat.api.serving import create_policy_server
from wandersplat.cli.main import app
from wandersplat.configs.identity_comparison import find_metadata_differences
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ServeConfig
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.errors import InputError

ARCHIVE_PATH = Path(__file__).parents[2] / "stored_data/release_0_2_0.tar.xz"
SMALL_IMAGES = ("env.width=32", "env.height=24", "env.max_steps=40")
RESIDUAL_POLICY = ("policy=residual", "policy.checkpoint=residual.zip")
POLICY_SOURCE = """
import uuid
from pathlib import Path
from wandersplat import Action, PolicyCapabilities

class Policy:
    capabilities = PolicyCapabilities(context_size=0)

    def __init__(self, dt, hold_steps, scratch):
        self.speed_mps = 0.02 / (dt * hold_steps)
        Path(scratch).mkdir(exist_ok=True)
        for directory in (".", scratch):
            Path(directory, f"{uuid.uuid4().hex}.log").write_text("built")

    def act(self, observation):
        return Action(vx=self.speed_mps)
"""


@pytest.fixture(autouse=True)
def _release_directory(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("observer", "mine"):
        sys.modules.pop(name, None)


def serve_configured_policy(*overrides):
    resolved = resolve_config(ServeConfig, [*overrides, "env.device=cpu"])
    server = create_policy_server(resolved, host="127.0.0.1", port=0, max_message_bytes=1 << 24)
    return run_server(server)


@pytest.mark.parametrize(
    ("run_name", "server_overrides", "client_overrides"),
    [
        ("observer", ["policy=observer"], SMALL_IMAGES),
        ("residual", RESIDUAL_POLICY, SMALL_IMAGES),
        ("pilot", ["policy=pilot"], ["env.width=64", "env.height=64", "env.max_steps=6"]),
    ],
)
def test_served_policy_reproduces_the_stored_local_run(run_name, server_overrides, client_overrides):
    with serve_configured_policy(*server_overrides) as port:
        client = ["policy=remote", f"policy.port={port}", f"policy.metadata_timeout={TIMEOUT_S}", *client_overrides]
        execution = ["output.dir=served", "runner.in_process=true", "env.device=cpu", "renderer.mode=classic"]
        assert not app(["benchmark", "scene_id=flat_1", *client, *execution], standalone_mode=False)
    served_run = ws.load_run("served")
    local_run = ws.load_run(f"finished/{run_name}")
    assert len(served_run.scored_episodes) == 4
    for summary in served_run.scored_episodes:
        served_positions_m = served_run.read_record(*summary.key).trajectory.positions_m
        local_positions_m = local_run.read_record(*summary.key).trajectory.positions_m
        np.testing.assert_allclose(served_positions_m, local_positions_m, atol=1e-4)


@pytest.mark.parametrize(
    ("run_name", "server_overrides"),
    [("observer", ["policy=observer"]), ("residual", RESIDUAL_POLICY), ("pilot", ["policy=pilot"])],
)
def test_handshake_matches_the_one_of_version_0_2_0(run_name, server_overrides):
    # That version's handshake consists of the same fields as its run header and policy metadata.
    header = json.loads(Path(f"finished/{run_name}/run.json").read_text())
    policy_metadata = json.loads(Path(f"finished/{run_name}/policy.json").read_text())
    stored_handshake = {
        "wandersplat": {"protocol": 1, "capabilities": policy_metadata["policy_capabilities"], "max_episodes": None},
        **{key: header[key] for key in ("policy", "policy_settings", "policy_files", "policy_tag")},
        "policy_identity": policy_metadata["policy_identity"],
    }
    with serve_configured_policy(*server_overrides) as port:
        client = create_client(port)
        client.prepare_simulation(deserialize_simulation(header["rules"], None), header["query_every_n"])
    assert find_metadata_differences(stored_handshake, client.identity) == []


def test_policy_is_not_rebuilt_from_a_changed_checkpoint():
    with serve_configured_policy(*RESIDUAL_POLICY) as port:
        with Path("residual.zip").open("ab") as checkpoint_file:
            checkpoint_file.write(b"changed")
        with pytest.raises(InputError, match="restart the server"):
            create_client(port).prepare(RULES, 1)


def write_policy():
    Path("mine.py").write_text(POLICY_SOURCE)
    settings = "dt: ${env.dt}\nhold_steps: ${runner.query_every_n}\nscratch: scratch\n"
    Path("configs/benchmark/policy/mine.yaml").write_text(f"_target_: mine.Policy\n{settings}")


def run_benchmark(*overrides):
    command = ["benchmark", "scene_id=flat_1", "env.max_steps=4", "runner.in_process=true", *overrides]
    assert not app(command, standalone_mode=False)


def test_interpolations_of_a_served_policy_follow_each_client():
    write_policy()
    with serve_configured_policy("policy=mine") as port:
        for index, (override, length_m) in enumerate([("env.dt=0.1", 0.08), ("runner.query_every_n=2", 0.04)]):
            run_benchmark("policy=remote", f"policy.port={port}", override, f"output.dir={index}")
            assert ws.load_run(str(index)).summary.path_length_mean == pytest.approx(length_m)


def test_servers_that_write_their_own_logs_are_the_same_policy():
    write_policy()
    overrides = ("policy=mine", "policy.scratch=.")
    with serve_configured_policy(*overrides) as first_port, serve_configured_policy(*overrides) as second_port:
        run_benchmark("policy=remote", f"policy.ports=[{first_port},{second_port}]")


def test_run_resumes_against_a_restarted_server_that_writes_to_a_directory_of_its_settings():
    write_policy()
    for end_index in (2, 4):
        with serve_configured_policy("policy=mine") as port:
            run_benchmark("policy=remote", f"policy.port={port}", f"dataset.end_idx={end_index}")
    assert ws.load_run("results/remote").summary.scored == "4 of 4 scored"
