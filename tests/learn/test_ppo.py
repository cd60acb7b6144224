import numpy as np
import pytest
from learn.env_fixtures import create_residual_env
from sim.scene_fixtures import ScriptedPolicy, create_episode, run_episode

from wandersplat.policies.base import Action
from wandersplat.policies.checkpoints import ResidualMetadata, find_periodic_checkpoints, read_residual_metadata
from wandersplat.policies.residual import ResidualPolicy
from wandersplat.runs.header import PolicyIdentity
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.serialization import serialize_simulation
from wandersplat.utils.errors import InputError

pytest.importorskip("stable_baselines3")
SIMULATION = SimulationConfig.from_rules(Rules(width=2, height=2, max_steps=60))
ROLLOUT_STEPS = 32


def create_base_policy():
    return ScriptedPolicy(Action(0.5, 0, 0))


def create_trainer(resume_path=None, episodes=None, num_envs=1):
    from wandersplat.learn.ppo import ResidualTrainer

    env_arguments = {"action_repeat": 5, "autoreset_mode": "SameStep", "length_m": (2, 4), "episodes": episodes}
    env = create_residual_env(create_base_policy(), num_envs, simulation=SIMULATION, **env_arguments)
    rules, simulation = serialize_simulation(SIMULATION)
    identity = PolicyIdentity(policy="base", policy_settings={}, policy_files={}, policy_tag=None)
    metadata = ResidualMetadata(
        base=identity, rules=rules, simulation=simulation, query_every_n=5, seed=0, max_vx=1.0, max_yaw_rate=3.0
    )
    ppo_arguments = {"n_steps": ROLLOUT_STEPS, "batch_size": 16 * num_envs, "learning_rate": 1e-3}
    return ResidualTrainer(env, metadata, ppo_arguments, resume_path), env


def train_until_interrupt(trainer, directory, interrupt_step):
    """Return the names of the checkpoints that a kill at `interrupt_step` would have left."""
    names = []

    def on_progress(_):
        if trainer.model.num_timesteps == interrupt_step:
            names.extend(sorted(path.name for path in directory.rglob("*.zip")))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.train(directory, 1000, save_every=1, on_progress=on_progress)
    return names


def test_the_return_rises_and_the_scored_policy_acts_as_the_trained_one(tmp_path):
    trainer, _ = create_trainer(num_envs=16)
    trainer.train(tmp_path, 8192, save_every=4096, on_progress=lambda _: None)
    returns = np.genfromtxt(tmp_path / "tensorboard/progress.csv", delimiter=",", names=True)["rolloutep_rew_mean"]
    assert returns[-3:].mean() > returns[:3].mean() + 2
    assert sorted(find_periodic_checkpoints(tmp_path)) == [4096, 8192]
    assert list(tmp_path.glob("tensorboard/events.*"))

    episode = create_episode((4, 5), (2, 7), radius_m=0.5)
    resumed, env = create_trainer(tmp_path / "model.zip", [episode])
    assert resumed.step_count == 8192
    np.testing.assert_array_equal(resumed.env.obs_rms.var, trainer.env.obs_rms.var)
    resumed.env.training = False
    observations = resumed.env.reset()
    for _ in range(3):
        actions, _ = resumed.model.predict(observations, deterministic=True)
        observations, *_ = resumed.env.step(actions)
    policy = ResidualPolicy(create_base_policy(), tmp_path / "model.zip", "cpu")
    record = run_episode(policy, episode, query_every_n=5, width=2, height=2)
    training_positions_m = env.batch.simulator.state.get_trajectory(0).positions_m
    np.testing.assert_allclose(record.trajectory.positions_m[:16], training_positions_m, atol=1e-4)
    assert record.termination == "goal_reached"


def test_an_interrupt_before_the_first_update_saves_nothing(tmp_path):
    trainer, _ = create_trainer()
    train_until_interrupt(trainer, tmp_path, ROLLOUT_STEPS - 1)
    assert trainer.saved_path is None
    assert not list(tmp_path.rglob("*.zip"))


def test_the_final_checkpoint_exists_only_while_it_is_the_newest(tmp_path):
    trainer, _ = create_trainer()
    assert train_until_interrupt(trainer, tmp_path, ROLLOUT_STEPS + 5) == ["model_32_steps.zip"]
    assert read_residual_metadata(tmp_path / "model.zip").step_count == ROLLOUT_STEPS
    first_log = (tmp_path / "tensorboard/progress.csv").read_text()

    resumed, _ = create_trainer(tmp_path / "model.zip")
    names = train_until_interrupt(resumed, tmp_path, 2 * ROLLOUT_STEPS + 5)
    assert names == ["model_32_steps.zip", "model_64_steps.zip"]
    assert (tmp_path / "tensorboard/progress.csv").read_text() == first_log


@pytest.mark.parametrize("step_count", [0, 10])
def test_a_checkpoint_without_an_update_is_not_scored(tmp_path, step_count):
    trainer, _ = create_trainer()
    trainer.step_count = step_count
    trainer.save_checkpoint(tmp_path / "model.zip")
    with pytest.raises(InputError, match="is untrained"):
        ResidualPolicy(create_base_policy(), tmp_path / "model.zip", "cpu")


def test_a_final_checkpoint_that_is_older_than_a_periodic_one_is_not_scored(tmp_path):
    trainer, _ = create_trainer()
    trainer.train(tmp_path, 2 * ROLLOUT_STEPS, save_every=1, on_progress=lambda _: None)
    (tmp_path / "checkpoints/model_32_steps.zip").replace(tmp_path / "model.zip")
    with pytest.raises(InputError, match=r"from step 32.*model_64_steps\.zip"):
        ResidualPolicy(create_base_policy(), tmp_path / "model.zip", "cpu")
