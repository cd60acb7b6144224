"""Checkpoints of format version 1 give the trajectories that they gave in release 0.1.0.

The JSON file beside this one has their layout, and the weights come from a seed. Never regenerate it: it represents
the checkpoints that users have kept.
"""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sim.scene_fixtures import SIMULATION, run_episode

from wandersplat.configs.residual_loader import load_residual
from wandersplat.policies.recurrent import PilotPolicy, RecurrentNetwork
from wandersplat.policies.recurrent_checkpoints import migrate_version_1_weights
from wandersplat.utils.errors import InputError

STORED = json.loads(Path(__file__).with_name("checkpoints_version_1.json").read_text())


def create_weights(shapes):
    rng = np.random.RandomState(0)
    weights = {}
    for name, shape in shapes.items():
        standard_deviation = 0.05 if "bias" in name else 1
        if len(shape) > 1:
            standard_deviation = 2 / np.sqrt(np.prod(shape[1:]))
        weights[name] = torch.tensor(rng.normal(0, standard_deviation, shape)).float()
    return weights


def load_pilot_checkpoint(path, metadata, weights):
    save_file(weights, path, {"wandersplat": json.dumps(metadata)})
    return PilotPolicy(str(path), "cpu")


def load_residual_checkpoint(path, metadata, weights):
    weights_file = io.BytesIO()
    torch.save(weights, weights_file)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("wandersplat.json", json.dumps(metadata))
        archive.writestr("policy.pth", weights_file.getvalue())
    return load_residual(str(path), "cpu")


@pytest.mark.parametrize(("kind", "load"), [("residual", load_residual_checkpoint), ("pilot", load_pilot_checkpoint)])
def test_a_version_1_checkpoint_gives_the_stored_trajectory(kind, load, tmp_path):
    stored = STORED[kind]
    policy = load(tmp_path / "checkpoint", stored["trained"], create_weights(stored["shapes"]))
    overrides = {"renderer.mode": "classic", "env.width": 64, "env.height": 64, "env.max_steps": 6}
    trajectory = run_episode(policy, simulation=SIMULATION.apply_overrides(overrides)).trajectory
    poses = np.column_stack([trajectory.positions_m, trajectory.headings_rad])
    np.testing.assert_allclose(poses, stored["poses"], atol=1e-3)


def test_the_migration_gives_the_current_keys_and_does_not_modify_its_argument():
    shapes = dict(STORED["pilot"]["shapes"])
    current_shapes = {key: list(value.shape) for key, value in RecurrentNetwork().state_dict().items()}
    assert migrate_version_1_weights(shapes) == current_shapes
    assert shapes == STORED["pilot"]["shapes"]


@pytest.mark.parametrize(("version", "message"), [(2, "do not match the network"), (3, "maximum supported is 2")])
def test_only_version_1_is_migrated(version, message, tmp_path):
    metadata = STORED["pilot"]["trained"] | {"format_version": version}
    with pytest.raises(InputError, match=message):
        load_pilot_checkpoint(tmp_path / "checkpoint", metadata, create_weights(STORED["pilot"]["shapes"]))


def test_weights_that_hold_a_python_object_are_rejected(tmp_path):
    with pytest.raises(InputError, match="not a valid state dict"):
        load_residual_checkpoint(tmp_path / "checkpoint", STORED["residual"]["trained"], {"action_net.bias": Path()})
