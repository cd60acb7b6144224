"""Replay videos of stored episodes. They are rendered from the trajectories, without the policy."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.scene_cache import get_thread_count
from wandersplat.exporters.video import VideoFormat, iter_frames_with_map
from wandersplat.runs.records import EpisodeKey
from wandersplat.runs.run import Run
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.identifiers import encode_file_name

VIDEO_DIRECTORY_NAME = "videos"
# Between these frame rates, a video plays in real time.
MIN_REPLAY_FPS = 2.0
MAX_REPLAY_FPS = 60.0


def find_videos(run: Run) -> dict[EpisodeKey, Path]:
    """Return, for each episode that has one, its replay video or else the video that was saved during the run."""
    # Two directory scans are much faster than two lookups per episode.
    paths_by_name = {path.parents[1].name: path for path in run.path.glob("*/video/rgb.mp4")}
    paths_by_name |= {path.stem: path for path in run.path.glob(f"{VIDEO_DIRECTORY_NAME}/*.mp4")}
    names = {episode.key: encode_file_name(episode.session_id) for episode in run.episodes}
    return {key: paths_by_name[name] for key, name in names.items() if name in paths_by_name}


def render_scene_videos(
    run: Run, source: SceneSource, episodes: Sequence[ScoredEpisode], *, device: str
) -> Iterator[Path]:
    """Render the replay videos of one scene in parallel. An existing file is kept.

    Args:
        run: The run.
        source: The scene.
        episodes: Scored episodes of that scene.
        device: The render device.

    Yields:
        The path of each episode's video, once it exists.

    Raises:
        InputError: If the scene or a record cannot be read.
    """
    from wandersplat.sim.scene_renderer import SceneRenderer  # torch is slow to import.

    simulation = deserialize_simulation(run.header.rules, run.header.simulation)
    video_format = VideoFormat(min(max(1 / simulation.dt, MIN_REPLAY_FPS), MAX_REPLAY_FPS))
    scene = source.load_scene(simulation.robot.body)
    renderer = SceneRenderer(simulation, device=device)
    scene_index = renderer.add_scene(scene)

    def render_video(episode: ScoredEpisode) -> Path:
        path = run.path / VIDEO_DIRECTORY_NAME / f"{encode_file_name(episode.session_id)}.mp4"
        if not path.exists():
            record = run.read_record(*episode.key)
            replay = EpisodeReplay(record, scene, simulation, renderer, scene_index, run.header.seed)
            video_format.write_video(path, iter_frames_with_map(record, replay))
        return path

    with ThreadPoolExecutor(get_thread_count()) as executor:
        yield from executor.map(render_video, episodes)
