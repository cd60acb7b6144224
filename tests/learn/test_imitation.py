from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from sim.scene_fixtures import SIMULATION, create_two_room_scene, run_episode

from wandersplat.api import training
from wandersplat.learn import imitation
from wandersplat.policies import recurrent
from wandersplat.policies.recurrent_checkpoints import read_recurrent_checkpoint
from wandersplat.utils.errors import InputError

YAML_PATH = Path("configs/benchmark/policy/pilot.yaml")
CHECKPOINT_PATH = Path("checkpoints/pilot.safetensors")
CURVE_PATH = Path("checkpoints/pilot.csv")


@pytest.fixture(autouse=True)
def _short_rounds(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(imitation, "ROLLOUT_LENGTH", 8)
    monkeypatch.setattr(training, "_generate_apartment", lambda seed, body: create_two_room_scene())


def train_pilot(round_count, on_progress=lambda percent: None):
    config = training.ImitationConfig(apartment_count=1, max_rounds=round_count, num_envs=1, device="cpu")
    return training.train_imitation(config, create_progress=lambda total: nullcontext(on_progress))


def raise_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("achieved_fraction", [1.0, 0.0])
def test_the_state_features_hold_the_error_of_the_previous_translation(achieved_fraction):
    deltas = recurrent.compute_pose_deltas(torch.tensor([13]), 0.25)
    previous_goals_m = torch.tensor([[3.0, 1.0]])
    translated_goals_m = torch.view_as_complex(previous_goals_m - achieved_fraction * deltas[:, :2])
    goals_m = torch.view_as_real(translated_goals_m * torch.polar(torch.ones(1), -deltas[:, 2]))
    features = recurrent.compute_state_features(goals_m, previous_goals_m, deltas)
    torch.testing.assert_close(features[:, 6:], 8 * (achieved_fraction - 1) * deltas[:, :2], atol=1e-5, rtol=0)


def test_imitation_lowers_the_loss():
    simulation = SIMULATION.apply_overrides({"env.width": 64, "env.height": 64})
    trainer = imitation.ImitationTrainer([create_two_room_scene()], simulation, num_envs=4, seed=0, device="cpu")
    curve = []
    trainer.train(duration_s=0, max_rounds=8, on_round=curve.append)
    assert curve[-1].loss < curve[0].loss - 0.2


@pytest.mark.parametrize("path", [YAML_PATH, CHECKPOINT_PATH, CURVE_PATH])
def test_an_existing_file_is_never_replaced(path):
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        train_pilot(1)
    assert [file for file in Path().rglob("*") if file.is_file()] == [path]
    assert path.read_text() == "mine"


def test_a_file_that_appears_during_training_is_kept_and_so_are_the_weights():
    with pytest.raises(InputError, match=r"trained weights are in .*round_000001"):
        train_pilot(1, on_progress=lambda percent: CURVE_PATH.write_text("mine"))
    assert CURVE_PATH.read_text() == "mine"


def test_an_interrupt_before_the_first_round_saves_nothing(monkeypatch):
    monkeypatch.setattr(imitation.ImitationTrainer, "_update_network", raise_interrupt)
    with pytest.raises(training.TrainingInterrupted, match="0 rounds, 0%") as interrupt:
        train_pilot(4)
    assert interrupt.value.checkpoint_path is None
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_an_interrupt_saves_the_completed_rounds():
    with pytest.raises(training.TrainingInterrupted, match="1 rounds, 25%") as interrupt:
        train_pilot(4, on_progress=raise_interrupt)
    metadata, _ = read_recurrent_checkpoint(interrupt.value.checkpoint_path)
    assert metadata.round_count == 1
    header, _ = CURVE_PATH.read_text().splitlines()
    assert header == "seconds,frames,loss,done,teacher_share,success"


def test_a_crash_leaves_the_newest_periodic_checkpoints_and_does_not_block_a_rerun(monkeypatch):
    def crash_in_fourth_round(_):
        if list(Path().glob("checkpoints/*/round_000003.*")):
            raise SystemError

    monkeypatch.setattr(training, "IMITATION_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(training, "KEPT_IMITATION_CHECKPOINTS", 2)
    with pytest.raises(SystemError):
        train_pilot(9, on_progress=crash_in_fourth_round)
    assert sorted(path.stem for path in Path().rglob("*.safetensors")) == ["round_000002", "round_000003"]
    assert YAML_PATH.exists()
    assert train_pilot(1) == CHECKPOINT_PATH


def test_the_policy_rejects_a_config_that_contradicts_its_training():
    path = str(train_pilot(1))

    def run_pilot(**values):
        return run_episode(recurrent.PilotPolicy(path, "cpu"), **{"width": 64, "height": 64, "max_steps": 2} | values)

    assert run_pilot(dt=0.2).error is None
    for values, message in [
        ({"width": 32}, "trained with env.width=64, but this run has env.width=32"),
        ({"background": 1}, "env.background=0.0"),
        ({"query_every_n": 5}, "runner.query_every_n=1"),
        ({"max_speed_mps": 1}, "env.max_speed_mps is 1"),
        ({"dt": 0.01}, "25 m/s"),
        ({"task": "instruction"}, "withholds the goal"),
    ]:
        with pytest.raises(InputError, match=message):
            run_pilot(**values)
