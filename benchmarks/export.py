"""Frames per second of `export_run`, beside those of the renderer alone and of the encoder alone.

    python benchmarks/export.py RUN --device cuda

RUN is a stored run of one scene. All three use the export's threads, and none includes loading the scene.
"""

import argparse
import io
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from PIL import Image

import wandersplat as ws
from wandersplat.api.reports import find_run_sources, require_source
from wandersplat.evaluation.scene_cache import LoadedScene, SceneCache, get_thread_count
from wandersplat.exporters.expert_labels import run_discrete_expert
from wandersplat.exporters.lerobot_v3 import KEYFRAME_INTERVAL
from wandersplat.exporters.streamvln import JPEG_QUALITY
from wandersplat.exporters.video import VideoFormat
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.serialization import deserialize_simulation


def measure_time(function, items):
    """Return the wall time and the CPU time of calling `function` for each item, on the export's threads."""
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    with ThreadPoolExecutor(get_thread_count()) as executor:
        list(executor.map(function, items))
    return time.perf_counter() - start_s, time.process_time() - start_cpu_s


def iter_frames(replay):
    return replay.iter_frames(range(replay.record.trajectory.num_steps))


def measure_format(run, export_format, replays, directory):
    """Print one row. The encoder repeats the frames of the first episode, which stay in memory."""
    first_frames = list(iter_frames(replays[0]))

    def render_episode(replay):
        for _ in iter_frames(replay):
            pass

    def encode_episode(replay):
        frames = (first_frames[step % len(first_frames)] for step in range(replay.record.trajectory.num_steps))
        if export_format == "lerobot_v3":
            VideoFormat(10, "h264", KEYFRAME_INTERVAL).write_video(directory / f"{id(replay)}.mp4", frames)
        else:
            for frame in frames:
                Image.fromarray(frame).save(io.BytesIO(), "JPEG", quality=JPEG_QUALITY)

    def export_episodes(_):
        ws.export_run(run, export_format, directory / export_format, cameras=["camera"])

    ws.export_run(run, export_format, directory / f"warm_{export_format}", episodes=replays[0].record.session_id)
    times_s = [measure_time(render_episode, replays), measure_time(encode_episode, replays)]
    times_s.append(measure_time(export_episodes, [None]))
    frame_count = sum(replay.record.trajectory.num_steps for replay in replays)
    cells = [f"{frame_count / wall_s:,.0f} ({1000 * cpu_s / frame_count:.1f})" for wall_s, cpu_s in times_s]
    fraction = max(times_s[0][0], times_s[1][0]) / times_s[2][0]
    print(f"| {export_format} | {frame_count} | {' | '.join(cells)} | {fraction:.0%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    run = ws.load_run(arguments.run)
    simulation = deserialize_simulation(run.header.rules, run.header.simulation)
    (source,) = find_run_sources(run, run.manifest, {}).values()
    scene = require_source(source).load_scene(simulation.robot.body)
    renderer = SceneRenderer(simulation, device=arguments.device)
    loaded = LoadedScene(scene, renderer.add_scene(scene), 1)
    replays = [
        EpisodeReplay(run.read_record(*episode.key), scene, simulation, renderer, loaded.scene_index, run.header.seed)
        for episode in run.scored_episodes
    ]
    expert_replays = [
        run_discrete_expert(replay, forward_step_m=0.25, turn_step_deg=15, max_steps=498) for replay in replays
    ]
    print(f"{get_thread_count()} threads on {renderer.device}; frames/s (CPU ms per frame)")
    print("| Format | Frames | Renderer | Encoder | Export | Fraction of the slower |\n|---|---|---|---|---|---|")
    with (  # The export gets the scene that is loaded already.
        tempfile.TemporaryDirectory() as directory,
        mock.patch("wandersplat.sim.scene_renderer.SceneRenderer", return_value=renderer),
        mock.patch.object(SceneCache, "_load_scene", return_value=loaded),
        mock.patch.object(renderer, "remove_scene"),
    ):
        measure_format(run, "lerobot_v3", replays, Path(directory))
        measure_format(run, "streamvln", expert_replays, Path(directory))


if __name__ == "__main__":
    main()
