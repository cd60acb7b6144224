import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from end_to_end.tools import add_policy

import wandersplat as ws
from wandersplat.viewer import commands
from wandersplat.viewer.playback import Playback

FAILING_POLICY_SOURCE = """
from wandersplat.policies.baselines import StraightPolicy

class Policy(StraightPolicy):
    def act(self, observation):
        raise RuntimeError("no weights")
"""


def set_endpoints(session, start_m=(3.0, 1.5), goal_m=(7.0, 1.5)):
    session.execute_command(commands.SetStart(start_m))
    session.execute_command(commands.SetGoal(goal_m))


def run_policy(session, name):
    session.execute_command(commands.RunPolicy(name))
    while session.playback.is_playing:
        session.playback.advance_step()
    return session.playback.record


@pytest.mark.parametrize("policy_name", ["oracle", "straight"])
def test_live_run_equals_the_evaluation_of_the_saved_episode(create_session, policy_name):
    session = create_session()
    set_endpoints(session)
    session.execute_command(commands.StepAgent(left_turns=1))
    heading_rad = session.agent.heading_rad
    record = run_policy(session, policy_name)
    session.execute_command(commands.SaveEpisode())

    scene = ws.load_scene("rooms.ply", episodes_json="rooms_episodes.json")
    episodes = ws.load_episodes("rooms_episodes.json", scene)
    assert math.remainder(episodes[0].start_heading_rad - heading_rad, math.tau) == pytest.approx(0, abs=1e-9)
    options = {"simulation": session.agent.simulation, "runner": {"in_process": True}}
    expected = ws.evaluate(policy_name, scenes=[scene], episodes=episodes, **options).read_record("rooms", 0)
    assert record.termination == expected.termination == {"oracle": "goal_reached", "straight": "stuck"}[policy_name]
    np.testing.assert_allclose(record.trajectory.positions_m, expected.trajectory.positions_m, atol=1e-3)


def test_playback_gives_the_pedestrians_of_the_current_step(create_session):
    session = create_session()
    set_endpoints(session, goal_m=(4.0, 1.5))
    record = run_policy(session, "oracle")
    pedestrians = np.arange((record.trajectory.num_steps + 1) * 12.0).reshape(-1, 2, 6)
    channels = {"pedestrians": pedestrians, "pedestrian_contacts": np.zeros(len(pedestrians), bool)}
    playback = Playback(replace(record, channels=channels), "stored", session.agent, 0)
    playback.seek_step(1)
    assert playback.describe_progress()["pedestrians_m"] == [[12, 13], [18, 19]]


def test_error_of_a_policy_ends_its_episode_and_is_shown(create_session, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    add_policy(tmp_path, "viewer_failing", FAILING_POLICY_SOURCE, "_target_: viewer_failing.Policy")
    session = create_session()
    set_endpoints(session)
    assert run_policy(session, "viewer_failing").termination == "policy_error"
    assert "no weights" in session.describe_state()["playback"]["outcome"]


def test_saving_never_changes_a_file_of_the_user_or_of_another_ground(create_session):
    Path("rooms_episodes.json").write_text("the user's file")
    session = create_session()
    set_endpoints(session)
    assert "episode 0 of rooms_episodes_2.json" in session.execute_command(commands.SaveEpisode())
    assert "episode 1 of rooms_episodes_2.json" in session.execute_command(commands.SaveEpisode())
    session.execute_command(commands.AddEdit("block", [(1, 1), (2, 1), (1, 2)]))
    assert "episode 0 of rooms_episodes_3.json" in session.execute_command(commands.SaveEpisode())
    assert Path("rooms_episodes.json").read_text() == "the user's file"


def test_edit_under_the_agent_moves_it_and_an_edit_that_fails_changes_nothing(create_session):
    session = create_session()
    session.execute_command(commands.MoveAgent((2.0, 2.0)))
    session.execute_command(commands.AddEdit("block", [(1.7, 1.7), (2.3, 1.7), (2.3, 2.3), (1.7, 2.3)]))
    assert math.dist(session.agent.position_m[:2], (2, 2)) == pytest.approx(0.55, abs=0.1)
    stored_text = Path("rooms.ply.edits.json").read_text()
    with pytest.raises(ws.InputError, match="leave no ground"):
        session.execute_command(commands.AddEdit("crop", [(20, 20), (21, 20), (21, 21)]))
    assert Path("rooms.ply.edits.json").read_text() == stored_text
    assert session.describe_state()["edits"]["count"] == 1


def test_camera_measures_the_distance_between_two_surface_points(create_session):
    session = create_session()
    session.agent.set_pose(np.array([2.0, 2.5, 0.0]), math.pi)  # 2 m from a wall, with a field of view of 90 degrees
    for x_fraction in (0.25, 0.75):
        session.execute_command(commands.MeasureInCamera((x_fraction, 0.5)))
    assert session.describe_state()["measurement"]["distance_m"] == pytest.approx(2, abs=0.1)
