"""The DAgger exporters replace no file of another tool or of the user, and stream their frames."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, create_two_room_scene, run_episode

import wandersplat as ws
from wandersplat.exporters.dagger_samples import DaggerSamplesConfig
from wandersplat.exporters.lerobot_v2 import LeRobotConfig
from wandersplat.exporters.video import VideoFormat
from wandersplat.policies.base import PoseDeltas
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.utils.errors import InputError

ROOT = Path("dataset")
LEROBOT = LeRobotConfig(output_root=str(ROOT), future_actions=2)
SAMPLES = DaggerSamplesConfig(output_root=str(ROOT))
ASSEMBLED_FILES = [
    "meta/info.json",
    "meta/tasks.jsonl",
    "data/chunk-000/episode_000001.parquet",
    "videos/chunk-000/observation.images.rgb/episode_000000.mp4",
]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def collect_episodes(config, run_path="run", policy=None):
    return ws.evaluate(
        policy or create_policy(),
        scenes=create_two_room_scene(),
        episodes=[create_episode(id=1), create_episode(id=2, heading_deg=90)],
        output_directory=run_path,
        simulation=SIMULATION,
        exporters=[config],
        policy_tag="scripted",
        device="cpu",
    )


def create_policy(step_m=0.2):
    return ScriptedPolicy(PoseDeltas([[step_m, 0, 0]] * 2, then_stop=True))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def replace_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text("{}")


def remove_record(episode_id):
    Path(f"run/records/rooms/{episode_id}.jsonl").unlink()


def convert_to_release_0_2_0():
    shutil.rmtree(ROOT / ".written")
    header = json.loads(Path("run/run.json").read_text())
    del header["simulation"]
    Path("run/run.json").write_text(json.dumps(header))


def assert_rejected_before_running(config, message, run_path="run"):
    files = read_files(".")
    policy = create_policy()
    with pytest.raises(InputError, match=message):
        collect_episodes(config, run_path, policy)
    assert policy.reset_session_ids == []
    assert read_files(".") == files


@pytest.mark.parametrize("config", [LEROBOT, SAMPLES], ids=["lerobot", "samples"])
@pytest.mark.parametrize("name", ["meta/info.json", "annotations.json", "other_1/sample.json", "source.json"])
def test_a_directory_of_another_tool_is_rejected(config, name):
    replace_file(ROOT / name)
    assert_rejected_before_running(config, "new or empty directory")


@pytest.mark.parametrize(
    ("config", "name"),
    [(LeRobotConfig(), "lerobot/meta/info.json"), (DaggerSamplesConfig(), "rooms_1/sample.json")],
)
def test_a_dataset_in_the_default_location_is_rejected(config, name):
    replace_file(Path("run", name))
    assert_rejected_before_running(config, "did not write")


@pytest.mark.parametrize("config", [LEROBOT, SAMPLES], ids=["lerobot", "samples"])
def test_the_dataset_of_another_run_is_rejected(config):
    collect_episodes(config)
    assert_rejected_before_running(config, "names another run", run_path="second")


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("name", ASSEMBLED_FILES)
def test_a_modified_lerobot_file_is_not_replaced(name, is_legacy):
    collect_episodes(LEROBOT)
    remove_record(2)
    if is_legacy:
        convert_to_release_0_2_0()
    replace_file(ROOT / name)
    with pytest.raises(InputError, match="did not write"):
        collect_episodes(LEROBOT)
    assert (ROOT / name).read_text() == "{}"
    assert not Path("run/records/rooms/2.jsonl").exists()


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("config", [LEROBOT, SAMPLES], ids=["lerobot", "samples"])
def test_a_resume_replaces_its_own_files_and_keeps_the_users(config, is_legacy):
    collect_episodes(config)
    remove_record(1)
    if is_legacy:
        convert_to_release_0_2_0()
    replace_file(ROOT / "meta/stats.json")
    previous_files = read_files(ROOT)
    assert len(collect_episodes(config, policy=create_policy(step_m=0.3)).scored_episodes) == 2
    changed_paths = {path for path, content in previous_files.items() if path.read_bytes() != content}
    assert changed_paths
    assert not [path for path in changed_paths if "rooms_2" in path.parts or path.name == "stats.json"]


def test_modified_samples_block_only_a_rerun_of_their_episode():
    collect_episodes(SAMPLES)
    replace_file(ROOT / "rooms_1/sample.json")
    remove_record(2)
    collect_episodes(SAMPLES)
    remove_record(1)
    assert_rejected_before_running(SAMPLES, "rooms_1/sample.json")


def test_a_missing_clip_list_is_an_error_instead_of_a_smaller_dataset():
    collect_episodes(LEROBOT)
    (ROOT / "staged/rooms_1/clips.json").unlink()
    with pytest.raises(InputError, match="would lack episode rooms_1"):
        collect_episodes(LEROBOT)


class SyntheticReplay(EpisodeReplay):
    """Yields a newly allocated frame for each pose, whose value is the x coordinate in centimetres."""

    def iter_frames(self, steps):
        return self.iter_frames_at(self.record.trajectory.positions_m[list(steps)], None)

    def iter_frames_at(self, positions_m, headings_rad):
        for position_m in positions_m:
            yield np.full((360, 480, 3), round(100 * position_m[0]) % 256, np.uint8)


def export_synthetic_episode(config, step_count):
    simulation = SIMULATION.apply_overrides({"env.width": 480, "env.height": 360})
    record = run_episode(ScriptedPolicy(PoseDeltas([[0.04, 0, 0]] * step_count, then_stop=True)))
    exporter = config.create_exporter(Path("run"), simulation)
    exporter.export_episode(record, SyntheticReplay(record, create_two_room_scene(), simulation))


@pytest.mark.parametrize("config", [LEROBOT, SAMPLES], ids=["lerobot", "samples"])
def test_memory_does_not_hold_the_frames_of_the_whole_episode(config, monkeypatch):
    monkeypatch.setattr(
        VideoFormat, "write_video", lambda _, path, frames: path.write_text(str(sum(1 for _ in frames)))
    )
    export_synthetic_episode(config, 2)  # Imports and compilation are not measured.
    tracemalloc.start()
    export_synthetic_episode(config, 120)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 64 * 360 * 480 * 3


@pytest.mark.parametrize(
    ("values", "expected_history"),
    [
        ({}, [index * 4 // 32 for index in range(33)]),
        ({"history_sampling": "recent", "history_end": "previous"}, [0] * 30 + [1, 2, 3]),
    ],
)
def test_a_clip_holds_its_history_the_current_frame_and_the_experts_frames(values, expected_history, monkeypatch):
    def write_values(_, path, frames):
        path.write_text(json.dumps([int(frame[0, 0, 0]) for frame in frames]))

    monkeypatch.setattr(VideoFormat, "write_video", write_values)
    export_synthetic_episode(LeRobotConfig(future_actions=2, **values), 4)
    clip = json.loads(Path("run/lerobot/staged/rooms_1/clips.json").read_text())[-1]
    frame_values = json.loads(Path("run/lerobot/staged/rooms_1/4.mp4").read_text())
    assert clip["history_frame_indices"] == expected_history
    assert frame_values[:34] == [200 + 4 * step for step in [*expected_history, 4]]
    assert frame_values == [round(100 * pose[0]) for pose in clip["poses"]]
