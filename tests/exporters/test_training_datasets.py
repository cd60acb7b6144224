"""LeRobot v3.0, StreamVLN and Uni-NaVid datasets, their resumption, and `collect` and `render` outside GN-Bench."""

import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from exporters.export_fixtures import (
    compute_face_distances,
    create_episodes,
    read_video,
    run_policy,
    unproject_depth,
)
from filelock import FileLock
from PIL import Image
from typer.testing import CliRunner

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.exporters.uninavid import NAVIGATION_MARKER
from wandersplat.exporters.video import VideoFormat
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.serialization import deserialize_simulation

MOTION = ws.PoseDeltas([[0.2, 0.05, -0.3]] * 4, then_stop=True)
RIG = {
    "robot.sensors.camera.depth_method": "surface",
    "robot.sensors.rear": {"type": "camera", "width": 33, "height": 24, "yaw_deg": 180, "mount_height_m": 0.5},
}
PROMPT = f"You get {NAVIGATION_MARKER} <image>. Task: '{{}}'."


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompt.txt").write_text(f"\ufeff{PROMPT}\r\n", encoding="utf-8")


@pytest.fixture(scope="module")
def run(room, tmp_path_factory):
    return run_policy(room, tmp_path_factory.mktemp("run"), MOTION, episode_count=3, overrides=RIG)


@pytest.fixture(scope="module")
def lerobot(run):
    return ws.export_run(run, "lerobot_v3", depth=True, poses=True, device="cpu").path


def read_json(path):
    return json.loads(Path(path).read_text())


def read_visible_files(root):
    paths = [path.relative_to(root) for path in Path(root).rglob("*") if path.is_file()]
    return {path: (root / path).read_bytes() for path in paths if not path.parts[0].startswith(".")}


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_lerobot_rows_pair_each_frame_with_the_next_command(lerobot, run, room):
    data = pq.read_table(lerobot / "data/chunk-000/file-000.parquet").to_pydict()
    assert data["index"] == list(range(15))
    assert (data["episode_index"][5:10], data["frame_index"][5:10]) == ([1] * 5, list(range(5)))
    np.testing.assert_allclose(data["action"][:5], [[2, 0.5, -3, 0]] * 4 + [[0, 0, 0, 1]], atol=1e-5)
    goal_m = (2 + 0.2j) * np.exp(-0.9j)
    np.testing.assert_allclose(data["observation.state"][0], [0, 0, 0, goal_m.real, goal_m.imag], atol=0.04)
    np.testing.assert_allclose(data["observation.state"][1][:3], [2, 0.5, -3], atol=1e-5)
    tasks = pq.read_table(lerobot / "meta/tasks.parquet")["task"].to_pylist()
    assert [tasks[index] for index in data["task_index"][::5]] == [e.instruction for e in create_episodes(room, 3)]

    simulation = deserialize_simulation(run.header.rules, run.header.simulation)
    renderer = SceneRenderer(simulation, device="cpu")
    replay = EpisodeReplay(run.read_record("room", 1), room, simulation, renderer, renderer.add_scene(room))
    for camera_name, key in (("camera", "rgb"), ("rear", "rear")):
        frames = read_video(lerobot / f"videos/observation.images.{key}/chunk-000/file-001.mp4").astype(int)
        expected = np.array(list(replay.iter_frames(range(5), sensor=camera_name)))[:, :, : frames.shape[2]]
        errors = np.abs(frames[:, None] - expected).mean(axis=(2, 3, 4))
        assert errors.argmin(axis=1).tolist() == list(range(5))
    all_frames = np.vstack([read_video(path) for path in lerobot.glob("videos/observation.images.rgb/*/*.mp4")]) / 255
    statistics = read_json(lerobot / "meta/stats.json")["observation.images.rgb"]
    np.testing.assert_allclose(np.ravel(statistics["std"]), all_frames.std(axis=(0, 1, 2)), atol=0.05)


@pytest.mark.parametrize(("camera_name", "key"), [("camera", "depth"), ("rear", "rear_depth")])
def test_lerobot_depth_poses_and_intrinsics_reconstruct_the_room(lerobot, camera_name, key):
    feature = read_json(lerobot / "meta/info.json")["features"][f"observation.images.{key}"]
    codes = read_video(lerobot / f"videos/observation.images.{key}/chunk-000/file-000.mp4", "gray12le")
    assert [*codes.shape[1:], 1] == feature["shape"]
    shift_m = feature["info"]["video.shift"]
    log_range = np.log([feature["info"][f"video.depth_{name}"] + shift_m for name in ("min", "max")])
    depths_m = np.exp(np.interp(codes, [0, 4095], log_range)) - shift_m
    pose = pq.read_table(lerobot / "data/chunk-000/file-000.parquet")[f"camera_to_world.{camera_name}"][3].as_py()
    camera_matrix = read_json(lerobot / "meta/cameras.json")[camera_name]["camera_matrix"]
    points_m = unproject_depth(depths_m[3], camera_matrix, pose)
    assert np.quantile(compute_face_distances(points_m).min(axis=1), 0.98) < 0.02


def test_lerobot_schemas_match_a_dataset_that_lerobot_wrote(lerobot, shared):
    sample = shared("samples/lerobot/dataset")
    info = read_json(lerobot / "meta/info.json")
    sample_info = read_json(sample / "meta/info.json")
    assert info.keys() == sample_info.keys()
    for key in ("codebase_version", "data_path", "video_path", "fps", "chunks_size"):
        assert repr(info[key]) == repr(sample_info[key])
    statistics = read_json(lerobot / "meta/stats.json")
    for key, expected in read_json(sample / "meta/stats.json").items():
        assert {name: np.ndim(value) for name, value in statistics[key].items()} == {
            name: np.ndim(value) for name, value in expected.items()
        }
        assert info["features"][key].keys() == sample_info["features"][key].keys()
        assert info["features"][key]["dtype"] == sample_info["features"][key]["dtype"]
    for name in ("data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"):
        schema = pq.read_schema(lerobot / name)
        for field in pq.read_schema(sample / name):
            if not field.name.startswith("stats/"):
                actual_type = schema.field(field.name).type
                assert getattr(actual_type, "value_type", actual_type) == getattr(field.type, "value_type", field.type)
    indices = [
        pq.read_schema(root / "meta/tasks.parquet").pandas_metadata["index_columns"] for root in (lerobot, sample)
    ]
    assert indices[0] == indices[1]


def test_streamvln_actions_lead_from_frame_to_frame_and_end_at_the_goal(run):
    root = ws.export_run(run, "streamvln", "out", depth=True, poses=True, device="cpu").path
    annotations = read_json(root / "annotations.json")
    assert [annotation["id"] for annotation in annotations] == [0, 1, 2]
    for annotation in annotations:
        directory = root / annotation["video"]
        first_action, *actions = annotation["actions"]
        names = sorted(path.name for path in (directory / "rgb").iterdir())
        assert (first_action, names) == (-1, [f"{index + 1:03d}.jpg" for index in range(len(actions) + 1)])
        calibration = read_json(directory / "poses.json")
        poses = np.array(calibration["camera_to_world"])
        turns_deg = np.degrees(np.diff(np.unwrap(np.arctan2(poses[:, 1, 2], poses[:, 0, 2]))))
        distances_m = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
        expected = [{1: (0.25, 0), 2: (0, 15), 3: (0, -15)}[action] for action in actions]
        np.testing.assert_allclose(np.column_stack([distances_m, turns_deg]), expected, atol=1e-6)
        assert np.linalg.norm(poses[-1, :2, 3] - (3.5, 1.2)) < 0.35
        depth_m = np.asarray(Image.open(directory / "depth/005.png")) / 1000
        points_m = unproject_depth(depth_m, calibration["camera_matrix"], poses[4])
        assert np.quantile(compute_face_distances(points_m).min(axis=1), 0.98) < 0.02


def test_uninavid_videos_end_at_the_decision_and_answers_have_four_actions(room):
    steps = [ws.Step.LEFT, ws.Step.FORWARD, ws.Step.RIGHT, ws.Step.RIGHT, ws.Step.FORWARD, ws.Step.STOP]
    run = run_policy(room, "run", steps, overrides={"env.turn_step_deg": 30})
    invoke("export", run.path, "--format=uninavid", "--prompt-file=prompt.txt", "--actions=policy", "--out=out")
    samples = read_json("out/annotations.json")
    answers = [sample["conversations"][1]["value"] for sample in samples]
    assert answers == ["left forward right right", "forward stop stop stop"]
    assert samples[0]["conversations"][0]["value"] == PROMPT.format('Pass the "{café}" number 0.')
    assert all("NAV_ID" in sample["id"] for sample in samples)
    first, second = (read_video(Path("out", sample["video"])) for sample in samples)
    assert (len(first), len(second)) == (1, 5)
    np.testing.assert_array_equal(first[0], second[0])
    for sample in samples:
        with av.open(f"out/{sample['video']}") as container:
            assert container.streams.video[0].average_rate == 1
    with pytest.raises(ws.InputError, match="30 degrees"):
        ws.export_run(run, "streamvln", actions="policy")


@pytest.mark.parametrize(
    ("options", "reason"), [({"actions": "policy"}, "not discrete"), ({"successful_only": True}, "did not succeed")]
)
def test_omitted_episodes_are_reported(run, options, reason):
    result = ws.export_run(run, "streamvln", "out", device="cpu", **options)
    assert (result.session_ids, read_json("out/annotations.json")) == ([], [])
    assert [reason in text for text in result.omitted_episodes.values()] == [True] * 3


@pytest.mark.parametrize("export_format", ["lerobot_v3", "streamvln", "uninavid"])
def test_an_interrupted_export_resumes_to_the_same_files(run, export_format, monkeypatch):
    options = {"device": "cpu"} | ({"prompt_file": "prompt.txt"} if export_format == "uninavid" else {})
    expected_files = read_visible_files(ws.export_run(run, export_format, "complete", **options).path)
    iter_camera_frames = EpisodeReplay.iter_camera_frames

    def interrupt_frames(replay, *arguments, **keywords):
        for index, frame in enumerate(iter_camera_frames(replay, *arguments, **keywords)):
            if replay.record.episode_id >= 1 and index == 3:
                raise KeyboardInterrupt
            yield frame

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EpisodeReplay, "iter_camera_frames", interrupt_frames)
        ws.export_run(run, export_format, "resumed", **options)
    assert ws.export_run(run, export_format, "resumed", **options).resumed_count == 1
    assert read_visible_files(Path("resumed")) == expected_files
    assert ws.export_run(run, export_format, "resumed", **options).resumed_count == 3
    assert read_visible_files(Path("resumed")) == expected_files


def test_an_exporter_that_joins_a_resumed_run_reports_the_episodes_that_it_lacks(room):
    run_policy(room, "run", MOTION)
    with pytest.raises(ws.InputError, match="lacks 1 of"):
        run_policy(room, "run", MOTION, episode_count=2, exporters=["lerobot_v3"])
    result = ws.export_run("run", "lerobot_v3", device="cpu")
    assert (result.session_ids, result.resumed_count) == (["room_0", "room_1"], 1)


def test_other_settings_and_the_users_files_are_never_replaced(room):
    run = run_policy(room, "run", MOTION)
    ws.export_run(run, "streamvln", "out", device="cpu")
    for options in ({"depth": True}, {"episodes": "0"}):
        with pytest.raises(ws.InputError, match="Config mismatch"):
            ws.export_run(run, "streamvln", "out", **options)
    with pytest.raises(ws.InputError, match="new or empty"):
        ws.export_run(run, "streamvln", "out/images")
    with FileLock("out/.lock"), pytest.raises(ws.InputError, match="Another process"):
        ws.export_run(run, "streamvln", "out")

    notes_path = Path("out/images/room_0/notes.txt")
    notes_path.touch()
    os.utime(notes_path, (notes_path.stat().st_mtime + 1,) * 2)
    shutil.rmtree("run")
    run = run_policy(room, "run", ws.Step.STOP)
    with pytest.raises(ws.InputError, match="did not write"):
        ws.export_run(run, "streamvln", "out", device="cpu")
    notes_path.unlink()
    assert ws.export_run(run, "streamvln", "out", device="cpu").resumed_count == 0


@pytest.mark.parametrize(
    ("export_format", "options", "message"),
    [
        ("video", {}, "expected one of"),
        ("lerobot_v3", {"cameras": ["left"]}, "camera, rear"),
        ("lerobot_v3", {"prompt_file": "prompt.txt"}, "prompt_file"),
        ("streamvln", {"cameras": ["camera", "rear"]}, "takes one"),
        ("uninavid", {}, "needs prompt_file"),
        ("uninavid", {"prompt_file": __file__}, "only the prompt"),
    ],
)
def test_invalid_options_are_rejected_before_anything_is_written(run, export_format, options, message):
    with pytest.raises(ws.InputError, match=message):
        ws.export_run(run, export_format, "out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize(("codec", "expected_name"), [("avc1", "h264"), ("mp4v", "mpeg4")])
def test_fourcc_codes_select_their_codec(codec, expected_name):
    VideoFormat(5, codec).write_video(Path("video.mp4"), np.zeros((3, 32, 32, 3), np.uint8))
    with av.open("video.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.codec_tag, stream.frames) == (expected_name, codec, 3)


@pytest.fixture
def room_overrides(room):
    ws.save_episodes("episodes.json", create_episodes(room, 1), scene=room)
    data = [f"env.scene={room.origin.path}", "env.episodes_json=episodes.json"]
    return [*data, "env.width=48", "env.height=32", "env.device=cpu", "runner.in_process=true", "output.dir=run"]


def test_collect_labels_an_image_goal_episode_with_the_expert(room_overrides):
    arguments = ["--policy=constant_forward", "task=image_goal", "env.max_steps=3", "env.start_heading=dataset"]
    invoke("collect", "--dagger-format=lerobot_v3", *arguments, *room_overrides)
    root = Path("run/exports/lerobot_v3")
    data = pq.read_table(root / "data/chunk-000/file-000.parquet").to_pydict()
    np.testing.assert_allclose(data["policy_action"], [[0.5, 0, 0, 0]] * 3)
    np.testing.assert_allclose(np.array(data["action"])[:, 2:], [[-1.5, 0]] * 3)  # The goal is to the right.
    assert len(data["observation.state"][0]) == 3  # The task withholds the goal's position.
    assert len(read_video(root / "videos/observation.images.goal/chunk-000/file-000.mp4")) == 3

    invoke("collect", *arguments, *room_overrides, "output.dir=samples")
    sample = json.loads(Path("samples/room_0/sample.json").read_text().splitlines()[0])
    assert Image.open(sample["gt_true_pair"]["input"]["goal_image_path"]).size == (48, 32)


def test_render_follows_the_shortest_path_on_the_floor_with_every_camera(room_overrides):
    rear_camera = "+robot.sensors.rear={type:camera,width:32,height:24,yaw_deg:180}"
    invoke("render", "video.step_m=0.5", "video.codec=avc1", "task=instruction", rear_camera, *room_overrides)
    poses = read_json("run/room/0.poses.json")
    np.testing.assert_allclose(np.array(poses["positions_m"])[[0, -1]], [[1.5, 1, 0], [3.5, 1.2, 0]], atol=0.05)
    assert read_video("run/room/0.mp4").shape == (len(poses["positions_m"]), 32, 48, 3)
    assert read_video("run/room/0/rear.mp4").shape == (len(poses["positions_m"]), 24, 32, 3)
    assert list(poses["cameras"]) == ["camera", "rear"]
