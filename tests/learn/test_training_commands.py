"""`train` and `curriculum` in this process, on the scene and the checkpoint that release 0.2.0 stored."""

import json
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.configs.residual_loader import load_residual
from wandersplat.policies.checkpoints import METADATA_MEMBER, read_residual_metadata
from wandersplat.utils.errors import InputError

pytest.importorskip("stable_baselines3")
RELEASE_ARCHIVE = Path(__file__).parents[1] / "stored_data/release_0_2_0.tar.xz"
SMALL_RUN = ("env.width=8", "env.height=8", "env.device=cpu", "train.ppo.n_steps=16", "train.ppo.batch_size=32")
TRAIN = ("train", "policy=straight", "scene_id=flat_1", "train.num_envs=2", "train.n_timesteps=32", *SMALL_RUN)
CURRICULUM = ("curriculum", "--scene-list=scenes.txt", "--base-out=stages", "--policy=straight", "--num-envs=2")
TRAINED_VALUES = ("runner.query_every_n=5", "env.dt=0.05", "env.camera_height_m=0.8", "env.max_speed_mps=1.5")
LAZY_POLICY_SOURCE = """
from pathlib import Path
from wandersplat.policies.base import Action, PolicyCapabilities

class Policy:
    capabilities = PolicyCapabilities(context_size=0)

    def act(self, observation):
        return Action(vx=float(Path("speed.txt").read_text()) if observation["step"] else 0.0)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    with tarfile.open(RELEASE_ARCHIVE) as archive:
        members = [member for member in archive if "wanderland/flat_1" in member.name or "residual.zip" in member.name]
        archive.extractall(directory, members, filter="data")
    (directory / "scenes.txt").write_text("flat_1\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.delenv("WANDERLAND_DATA", raising=False)
        run_command(*TRAIN, *TRAINED_VALUES, "train.save_dir=trained")
        next(directory.glob("trained/*/model.zip")).rename("new.zip")
    return directory


@pytest.fixture(autouse=True)
def _working_copy(project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    monkeypatch.delenv("WANDERLAND_DATA", raising=False)


def run_command(*arguments):
    assert not app(list(arguments), standalone_mode=False)


def score_checkpoint(path, *overrides):
    common_overrides = ("scene_id=flat_1", "env.max_steps=5", "runner.in_process=true", "env.device=cpu")
    run_command(
        "benchmark", "policy=residual", f"policy.checkpoint={path}", "output.dir=out", *common_overrides, *overrides
    )
    return ws.load_run("out").header


def run_curriculum(*arguments):
    run_command(*CURRICULUM, "--per-scene-timesteps=64", *SMALL_RUN, *arguments)


def write_edited_checkpoint(path, edit_metadata):
    with zipfile.ZipFile("new.zip") as source, zipfile.ZipFile(path, "w") as target:
        metadata = json.loads(source.read(METADATA_MEMBER))
        edit_metadata(metadata)
        for name in source.namelist():
            target.writestr(name, json.dumps(metadata) if name == METADATA_MEMBER else source.read(name))


def test_a_residual_is_scored_with_the_values_of_its_training_by_default():
    header = score_checkpoint("new.zip")
    assert header.query_every_n == 5
    assert header.rules.items() >= {"dt": 0.05, "camera_height_m": 0.8, "width": 8}.items()
    assert header.simulation["robot"]["dynamics"]["max_speed_mps"] == 1.5


@pytest.mark.parametrize(
    "override",
    ["runner.query_every_n=1", "env.dt=0.1", "env.hfov_deg=60.0", "env.max_speed_mps=null", "env.near_m=0.5"],
)
def test_a_value_that_contradicts_the_training_is_rejected(override):
    with pytest.raises(InputError, match=f"but this run has {override}"):
        score_checkpoint("new.zip", override)


def test_weights_that_the_base_policy_reads_while_acting_belong_to_the_checkpoint(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("speed.txt").write_text("0.5")
    Path("lazy_base.py").write_text(LAZY_POLICY_SOURCE)
    Path("configs/train/policy").mkdir(parents=True)
    Path("configs/train/policy/lazy.yaml").write_text("_target_: lazy_base.Policy")
    run_command("train", "policy=lazy", *TRAIN[2:])
    (path,) = Path().glob("checkpoints/lazy_*/model.zip")
    load_residual(str(path), "cpu")
    Path("speed.txt").write_text("0.9")
    with pytest.raises(InputError, match=r"speed\.txt"):
        load_residual(str(path), "cpu")


def test_resuming_with_another_query_rate_or_bound_is_rejected():
    with pytest.raises(InputError, match=r"trained with .*runner\.query_every_n=5"):
        run_command(*TRAIN, "train.resume_from=new.zip")
    with pytest.raises(InputError, match=r"train\.max_vx was 1\.0 and is now 2\.0"):
        run_command(*TRAIN, *TRAINED_VALUES, "train.resume_from=new.zip", "train.max_vx=2")
    assert not Path("checkpoints").exists()


def test_a_checkpoint_of_0_2_0_accepts_any_query_rate_and_resumes_training():
    assert score_checkpoint("residual.zip", "runner.query_every_n=3", "env.width=8", "env.height=8").query_every_n == 3
    run_command(*TRAIN, "train.resume_from=residual.zip")
    (path,) = Path().glob("checkpoints/straight_*/model.zip")
    assert read_residual_metadata(path).step_count == read_residual_metadata(Path("residual.zip")).step_count + 32
    assert read_residual_metadata(path).simulation["renderer"]["mode"] == "classic"


@pytest.mark.parametrize(
    "settings",
    [
        {"_target_": "os.mkdir", "path": "created"},
        {"vx_max": "${ oc.create:{_target_:os.mkdir,path:created}}"},
        {"vx_max": "${ oc.env:HOME}"},
    ],
)
def test_stored_settings_select_no_code_and_are_not_interpolated(settings):
    write_edited_checkpoint("edited.zip", lambda metadata: metadata["base"]["policy_settings"].update(settings))
    with pytest.raises(InputError, match=r"edited\.zip") as error:
        score_checkpoint("edited.zip")
    assert not Path("created").exists()
    assert str(Path.home()) not in str(error.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"format_version": 2, "steps": "many"}, "maximum supported is 1"),
        ({"mean": [0.0]}, "expected 28"),
        ({"max_vx": None}, "max_vx"),
        ({"steps": 0}, "untrained"),
    ],
)
def test_invalid_metadata_is_rejected(values, message):
    write_edited_checkpoint("edited.zip", lambda metadata: metadata.update(values))
    with pytest.raises(InputError, match=message):
        score_checkpoint("edited.zip")


@pytest.mark.parametrize(
    "override",
    ["output.dir=x", "runner.num_envs=4", "dagger.stop_radius=1", "train.reward.speed=1", "+train.ppo.seed=1"],
)
def test_train_rejects_a_key_that_it_does_not_use(override):
    with pytest.raises(InputError, match=override.lstrip("+").partition("=")[0]):
        run_command(*TRAIN, override)


@pytest.mark.parametrize("override", ["train.n_timesteps=5", "train.save_dir=x", "scene_id=flat_1", "scene_list=x"])
def test_curriculum_rejects_a_key_that_a_flag_supersedes(override):
    with pytest.raises(InputError, match="has no effect"):
        run_curriculum(override)


def test_a_killed_curriculum_of_0_2_0_resumes_from_its_newest_checkpoint(capsys):
    run_curriculum("train.save_every=32", "env.max_speed_mps=null", "renderer.mode=classic")
    header_path = Path("stages/stage_000.json")
    header = json.loads(header_path.read_text())
    new_keys = ("simulation", "query_every_n", "policy_digests")
    header_path.write_text(json.dumps({key: value for key, value in header.items() if key not in new_keys}))
    stage_directory = Path("stages/000_flat_1")
    (stage_directory / "checkpoints/model_64_steps.zip").unlink()
    write_edited_checkpoint(stage_directory / "model.zip", lambda metadata: metadata.update(steps=0))

    run_curriculum()
    assert "000_flat_1: 32 steps to go" in capsys.readouterr().out
    assert read_residual_metadata(stage_directory / "model.zip").step_count == 64
    with pytest.raises(InputError, match=r"dt was 0\.1 and is now 0\.2"):
        run_curriculum("env.dt=0.2")


def test_piped_output_reports_progress_before_the_end(capsys):
    run_command(*TRAIN)
    assert re.findall(r"training .* (\d+)%", capsys.readouterr().err) == ["6", "100"]


def test_metrics_are_logged_to_an_offline_wandb_run(monkeypatch, tmp_path):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        run_command(*TRAIN, "train.n_timesteps=64", "train.wandb_project=my_project")
    finally:
        wandb.teardown()
    (path,) = Path("checkpoints/wandb").glob("offline-run-*/*.wandb")
    content = path.read_bytes()
    assert all(text in content for text in (b"my_project", b"train/value_loss", b"flat_1"))
    assert not list(path.parent.glob("files/*"))  # No package list, metadata or console output.
