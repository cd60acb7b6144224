import json
from pathlib import Path

import numpy as np
import pytest
from report.report_fixtures import (
    DECK_RGB,
    FLOOR_RGB,
    STAIR_RISE_M,
    create_two_level_scene,
    decode_image_url,
    read_report_data,
    sample_background_rgb,
)
from runs.trajectory_fixtures import write_run
from sim.scene_fixtures import create_episode, create_two_room_scene

import wandersplat as ws
from wandersplat.api.reports import write_report
from wandersplat.datasets.scene import SceneSource
from wandersplat.policies.baselines import StraightPolicy
from wandersplat.report.comparison import create_settings_table
from wandersplat.report.episode_table import DETAILS_CHUNK_SIZE
from wandersplat.report.html_report import write_html_report
from wandersplat.runs.records import FailedEpisode, SkippedEpisode
from wandersplat.runs.rerun_origin import write_rerun_origin
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import serialize_episode
from wandersplat.utils.errors import InputError

PAGE_PATH = Path("page.html")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_report_data(run_path):
    write_report(ws.load_run(run_path), PAGE_PATH, {}, device="cpu")
    return read_report_data(PAGE_PATH)


def test_report_counts_and_lists_skipped_errored_and_pending_episodes():
    directory = RunDirectory(write_run(Path("run"), [9, 2], total_count=7, inputs=["images", "ego_pos"]))
    directory.write_episode(serialize_episode(SkippedEpisode(scene_id="s", episode_id=2, reason="no route")))
    directory.write_episode(serialize_episode(FailedEpisode(scene_id="s", episode_id=3, reason="server error")))
    data = create_report_data("run")
    assert data["episode_counts"] == "Unfinished run: 2 of 7 episodes scored (1 skipped, 1 errored, 3 not run)"
    assert data["policy_inputs"] == "RGB, pose"
    terminations = [episode["termination"] for episode in data["episodes"]]
    assert terminations == ["stopped", "stopped", "skipped", "error", "not_run", "not_run", "not_run"]
    assert [episode["error_message"] for episode in data["episodes"][2:4]] == ["no route", "server error"]
    error_index = [metric["label"] for metric in data["metrics"]].index("Navigation error, NE (m)")
    assert [episode["scores"] and episode["scores"][error_index] for episode in data["episodes"][:3]] == [1, 8, None]


def test_report_of_a_run_without_records_lists_every_episode_as_pending():
    data = create_report_data(write_run(Path("run"), [], total_count=2))
    assert data["episode_counts"] == "Unfinished run: 0 of 2 episodes scored (2 not run)"
    assert [episode["scores"] for episode in data["episodes"]] == [None, None]


def test_each_record_is_read_once_and_matches_its_row_across_chunks(monkeypatch):
    stop_positions_m = [0.05 * index for index in range(2 * DETAILS_CHUNK_SIZE + 1)]
    write_run(Path("run"), stop_positions_m)
    read_ids = []
    read_stored_record = RunDirectory.read_stored_record

    def record_read(directory, scene_id, episode_id):
        read_ids.append(int(episode_id))
        return read_stored_record(directory, scene_id, episode_id)

    monkeypatch.setattr(RunDirectory, "read_stored_record", record_read)
    episodes = create_report_data("run")["episodes"]
    assert read_ids == list(range(len(stop_positions_m)))
    assert [episode["path_length_m"] for episode in episodes] == pytest.approx(stop_positions_m)
    assert [sum(episode["details"]["trajectory_cm"][0]) for episode in episodes] == [5 * index for index in read_ids]


def test_report_of_an_in_memory_scene_has_trajectories_and_the_speed_limit_but_no_map():
    episodes = [create_episode(start=(2, 5), goal=(5, 5))]
    run = ws.evaluate(StraightPolicy(), scenes=[create_two_room_scene()], episodes=episodes, output_directory="run")
    (reason,) = write_report(run, PAGE_PATH, {}, device="cpu")
    assert "built in memory" in reason
    data = read_report_data(PAGE_PATH)
    assert data["background_maps"] == []
    assert data["episodes"][0]["details"]["goal_cm"] == [500, 500]
    assert "robot.dynamics.max_speed_mps=5.0" in data["simulation_fields"]


def test_report_of_a_run_without_simulation_fields_shows_no_speed_limit():
    data = create_report_data(write_run(Path("run"), [9]))
    assert "robot.dynamics.max_speed_mps=null" in data["simulation_fields"]


@pytest.mark.parametrize("step_count", [8, 12, 16])
def test_each_episode_is_shown_on_the_render_of_its_own_floor_level(step_count):
    scene = create_two_level_scene(step_count)
    heights_m = [0, STAIR_RISE_M * step_count]
    episodes = [
        ws.Episode(index, scene.id, np.array([8, 2, z_m]), 0.0, np.array([11, 2, z_m]), 0.5)
        for index, z_m in enumerate(heights_m)
    ]
    run = ws.evaluate(StraightPolicy(), scenes=[scene], episodes=episodes, output_directory="run")
    assert write_html_report(run, {scene.id: SceneSource.from_scene(scene, episodes)}, PAGE_PATH, device="cpu") == []
    data = read_report_data(PAGE_PATH)
    for episode, z_m, expected_rgb in zip(data["episodes"], heights_m, (FLOOR_RGB, DECK_RGB), strict=True):
        background_map = data["background_maps"][episode["background_index"]]
        assert background_map["floor_z_m"] == pytest.approx(z_m, abs=0.05)
        rgb = sample_background_rgb(background_map, "render_url", (9, 2))
        np.testing.assert_allclose(rgb, 255 * np.array(expected_rgb), atol=40)


def test_page_with_images_is_kept_when_its_scene_is_unavailable_unless_pictures_are_declined():
    scene = create_two_room_scene()
    episodes = [create_episode(start=(2, 5), goal=(5, 5))]
    run = ws.evaluate(StraightPolicy(), scenes=[scene], episodes=episodes, output_directory="run")
    write_html_report(run, {scene.id: SceneSource.from_scene(scene, episodes)}, PAGE_PATH, device=None)
    expected_page = PAGE_PATH.read_bytes()
    with pytest.raises(InputError, match="is kept"):
        write_report(run, PAGE_PATH, {}, device="cpu")
    assert PAGE_PATH.read_bytes() == expected_page
    write_report(run, PAGE_PATH, {}, device="cpu", include_renders=False)
    assert read_report_data(PAGE_PATH)["background_maps"] == []


def test_goal_image_is_the_one_that_the_policy_observed():
    class GoalImagePolicy(ws.Policy):
        capabilities = ws.PolicyCapabilities(context_size=0, needs_goal_image=True, rgb_normalize=False)

        def act(self, observation):
            self.goal_image = observation["goal_image"]
            return ws.Step.STOP

    scene = create_two_level_scene()
    episodes = [ws.Episode(0, scene.id, np.array([8.0, 7, 0]), 0.0, np.array([8.0, 6, 0]), 0.5)]
    policy = GoalImagePolicy()
    simulation = {"task.type": "image_goal", "env.width": 64, "env.height": 48}
    run = ws.evaluate(policy, scenes=[scene], episodes=episodes, simulation=simulation, output_directory="run")
    write_html_report(run, {scene.id: SceneSource.from_scene(scene, episodes)}, PAGE_PATH, device="cpu")
    image = decode_image_url(read_report_data(PAGE_PATH)["episodes"][0]["goal_image_url"])
    assert policy.goal_image.std(axis=(0, 1)).max() > 50
    assert np.abs(np.asarray(image, int) - policy.goal_image).mean() < 10


def test_rerun_states_its_source_and_overrides_without_credentials():
    directory = RunDirectory(write_run(Path("again"), [9]))
    write_rerun_origin(directory, RunDirectory("source"), "failed", ["policy.vx_max=1.5", "+policy.api_key=s3cret-abc"])
    expected_origin = 'Rerun of the episodes "failed" of source, with policy.vx_max=1.5 +policy.api_key=(hidden).'
    assert create_report_data("again")["origin"] == expected_origin
    assert "s3cret" not in Path("again/rerun.json").read_text()


def test_settings_table_shows_a_changed_checkpoint_under_equal_settings():
    runs = {}
    for name in ("A", "B"):
        header_path = write_run(Path(name), [9]) / "run.json"
        header_path.write_text(json.dumps(json.loads(header_path.read_text()) | {"policy_files": {"weights": name}}))
        runs[name] = ws.load_run(name)
    assert [row[0] for row in create_settings_table(runs)] == ["Setting", "digest of the policy's code and files"]


def test_report_hides_the_credentials_that_an_earlier_release_stored():
    secrets = ["first-s3cret-value", "second-s3cret-value", "hunter2pass", "third-s3cret-value"]
    notes = {"replies": [f"used {secrets[0]}", {"text": secrets[1]}], "headers": {"Authorization": secrets[3]}}
    run_path = write_run(Path("run"), [9], error="ERROR_TEXT", notes=notes)
    record_path = run_path / "records/s/0.jsonl"
    error_text = f"401 from ws://user:{secrets[2]}@127.0.0.1 for {secrets[0]}"
    record_path.write_text(record_path.read_text().replace("ERROR_TEXT", error_text))
    header = json.loads((run_path / "run.json").read_text())
    header |= {"policy_settings": {"openai_key": secrets[0]}, "policy_tag": f"tag {secrets[0]}"}
    (run_path / "run.json").write_text(json.dumps(header))
    (run_path / "policy.json").write_text(json.dumps({"policy_identity": {"accessToken": secrets[1]}}))

    data = create_report_data(run_path)
    assert data["episodes"][0]["error_message"] == "401 from ws://user:(hidden)@127.0.0.1 for (hidden)"
    assert [secret for secret in secrets if secret in json.dumps(data)] == []
