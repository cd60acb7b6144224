"""Reads the sensors at the agent's pose, and converts each observation to an image or a text by its shape and dtype."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from wandersplat.datasets.objects import list_objects
from wandersplat.datasets.scene import Episode
from wandersplat.runs.social_metrics import POSE_CHANNEL
from wandersplat.sim.collision import snap_scene_points
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.sensors.semantic import INSTANCES_OUTPUT, SEMANTIC_OUTPUT
from wandersplat.sim.simulator import Simulator
from wandersplat.sim.tasks.episode_resolution import resolve_snapped_episode
from wandersplat.viewer.images import encode_image
from wandersplat.viewer.teleoperation import TeleoperationAgent

PRIMARY_IMAGE_KEY = "images"
CONSTANT_KEYS = ("goal_image", "object_category")
MAX_TEXT_VALUE_COUNT = 8
MAX_COORDINATE_COUNT = 4  # An array with at most this many columns is a list of points.
PLOT_SIZE_PX = (360, 180)
PLOT_BACKGROUND_RGB = (24, 26, 32)
POINT_SIDE_PX = 3
RANGE_PERCENTILE = 98
# From near to far. A value that is not positive or not finite has no colour.
RANGE_COLORS_RGB = np.array([(255, 240, 150), (245, 140, 60), (190, 55, 110), (85, 30, 130), (25, 20, 70)])
LABEL_COLORS_RGB = np.random.default_rng(0).integers(60, 256, (257, 3), dtype=np.uint8)


def list_displayed_keys(simulation: SimulationConfig, *, has_episode: bool, has_objects: bool = False) -> list[str]:
    """Return the keys of the robot's sensors and, during an episode, the task's images and category."""
    rig = SensorRig(simulation)
    robot_keys = []
    task_keys = []
    for key, spec in rig.available_specs.items():
        is_goal_key = key in CONSTANT_KEYS or (spec.requires_rendering and spec.is_stackable)
        if key.rpartition(".")[2] in (SEMANTIC_OUTPUT, INSTANCES_OUTPUT):
            if key == SEMANTIC_OUTPUT and has_objects:
                robot_keys.append(key)
        elif key.partition(".")[0] in (PRIMARY_IMAGE_KEY, "depth", *simulation.robot.sensors):
            robot_keys.append(key)
        elif has_episode and is_goal_key and key not in rig.withheld_keys:
            task_keys.append(key)
    return robot_keys + task_keys


def read_replay_sensors(replay: EpisodeReplay, step: int, constants: dict[str, Any]) -> dict[str, Any]:
    """Return the displayed observations at one step. `constants` caches those that are fixed within the episode."""
    has_objects = bool(list_objects(replay.scene))
    keys = list_displayed_keys(replay.simulation, has_episode=True, has_objects=has_objects)
    keys = [key for key in keys if key not in constants]
    values = _select_first_env(replay.read_observations(keys, [step]), keys)
    constants.update({key: values.pop(key) for key in CONSTANT_KEYS if key in values})
    return values | constants


def read_agent_sensors(agent: TeleoperationAgent) -> dict[str, Any]:
    """Return the displayed observations at the agent's pose, as the first step of an episode that starts there."""
    scene = agent.scene
    keys = list_displayed_keys(agent.simulation, has_episode=False, has_objects=bool(list_objects(scene)))
    positions_m, nodes = snap_scene_points(scene, agent.position_m[None], max_shift_m=agent.simulation.max_shift_m)
    position_m = positions_m[0]
    resolved = resolve_snapped_episode(
        Episode(0, scene.id, position_m, agent.heading_rad, position_m, goal_radius_m=1.0),
        scene,
        start_m=position_m,
        start_node=nodes[0],
        goal_m=position_m,
        field=scene.ground.get_distance_field(position_m, nodes[0]),
    )
    request = ObservationRequest(keys=frozenset(keys))
    crowd = agent.get_crowd()
    pedestrian_poses = crowd.poses if crowd else None
    simulation = agent.simulation
    if crowd and pedestrian_poses is None:
        simulation = simulation.apply_overrides({"pedestrians.count": 0})
    simulator = Simulator(simulation, request, num_envs=1, renderer=agent.renderer)
    env_ids = np.zeros(1, np.int64)
    simulator.reset_envs(env_ids, [resolved], agent.scene_index)
    if pedestrian_poses is not None:
        simulator.state.write_channel(POSE_CHANNEL, env_ids, pedestrian_poses)
    return _select_first_env(simulator.read_observations(env_ids), keys)


def convert_ranges_to_points(key: str, value: Any, simulation: SimulationConfig) -> Any:
    """Convert the ranges of a lidar to (N, 2) forward and left coordinates. Any other value is returned unchanged."""
    config = simulation.robot.sensors.get(key.removesuffix(".ranges"))
    if not isinstance(config, LidarConfig):
        return value
    ranges_m = np.asarray(value).reshape(config.ring_count, config.beam_count)
    directions = np.column_stack([np.cos(config.azimuths_rad), np.sin(config.azimuths_rad)])
    points_m = (ranges_m * np.cos(config.elevations_rad)[:, None])[..., None] * directions
    points_m[ranges_m >= np.float32(config.max_range_m)] = np.nan
    return points_m.reshape(-1, 2)


def describe_observation(key: str, value: Any) -> dict[str, str]:
    """Return the `key` and `caption` of an observation and, unless it is only a few numbers, an image `url`."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return {"key": key, "caption": str(value)}
    if array.size <= MAX_TEXT_VALUE_COUNT:
        return {"key": key, "caption": ", ".join(f"{number:.3g}" for number in array.ravel().tolist())}
    if array.ndim >= 3 and array.shape[-1] == 3 and array.dtype == np.uint8:
        rgb = array.reshape(-1, *array.shape[-3:])[-1]
        return {"key": key, "caption": f"{rgb.shape[1]} x {rgb.shape[0]}", "url": encode_image(Image.fromarray(rgb))}

    array = array.squeeze()
    if array.ndim > 1 and array.shape[-1] <= MAX_COORDINATE_COUNT:
        image, caption = _plot_points(array.reshape(-1, array.shape[-1])[:, :2])
    elif array.ndim == 1:
        image, caption = _plot_ranges(array.astype(float))
    else:
        plane = array.reshape(-1, *array.shape[-2:])[-1]
        rgb, caption = _color_ranges(plane) if plane.dtype.kind == "f" else _color_labels(plane)
        image = Image.fromarray(rgb)
    return {"key": key, "caption": caption, "url": encode_image(image)}


def _select_first_env(batch: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: batch[key] if isinstance(batch[key], float) else batch[key][0] for key in keys}


def _color_ranges(ranges: np.ndarray) -> tuple[np.ndarray, str]:
    """Return (..., 3) uint8 colours on a logarithmic scale, and a description of that scale."""
    is_valid = np.isfinite(ranges) & (ranges > 0)
    rgb = np.zeros((*ranges.shape, 3), np.uint8)
    if not is_valid.any():
        return rgb, "no returns"
    near = ranges[is_valid].min()
    far = np.percentile(ranges[is_valid], RANGE_PERCENTILE)
    stops = np.linspace(math.log(near), math.log(far) + 1e-6, len(RANGE_COLORS_RGB))
    logarithms = np.log(ranges[is_valid])
    rgb[is_valid] = np.column_stack([np.interp(logarithms, stops, channel) for channel in RANGE_COLORS_RGB.T])
    return rgb, f"{near:.2g} (bright) to {far:.3g} (dark)"


def _color_labels(labels: np.ndarray) -> tuple[np.ndarray, str]:
    rgb = LABEL_COLORS_RGB[labels.astype(np.int64) % len(LABEL_COLORS_RGB)]
    return rgb, f"{len(np.unique(labels))} distinct values"


def _plot_ranges(ranges: np.ndarray) -> tuple[Image.Image, str]:
    """Draw one bar for each entry. A spec does not give the direction of a beam, so this plot is not polar."""
    width_px, height_px = PLOT_SIZE_PX
    finite_ranges = np.where(np.isfinite(ranges), ranges, 0)
    columns = finite_ranges[np.arange(width_px) * len(ranges) // width_px]
    is_bar = np.linspace(finite_ranges.max(), 0, height_px)[:, None] < columns
    rgb = np.where(is_bar[..., None], RANGE_COLORS_RGB[1], PLOT_BACKGROUND_RGB).astype(np.uint8)
    return Image.fromarray(rgb), f"{len(ranges)} values, {finite_ranges.min():.2g} to {finite_ranges.max():.3g}"


def _plot_points(points: np.ndarray) -> tuple[Image.Image, str]:
    """Draw (N, 2) forward and left coordinates from above, with the origin in the centre."""
    points = points[np.isfinite(points).all(axis=1)].astype(float)
    extent = max(np.percentile(np.abs(points), RANGE_PERCENTILE), 1e-6) if len(points) else 1.0
    side_px = PLOT_SIZE_PX[0]
    image = Image.new("RGB", (side_px, side_px), PLOT_BACKGROUND_RGB)
    pixels = (1 - points[:, ::-1] / extent) * (side_px - 2) / 2
    canvas = ImageDraw.Draw(image)
    for offset in np.ndindex(POINT_SIDE_PX, POINT_SIDE_PX):
        canvas.point((pixels + offset).ravel().tolist(), tuple(RANGE_COLORS_RGB[0].tolist()))
    canvas.regular_polygon((side_px / 2, side_px / 2, 3 * POINT_SIDE_PX), 3, fill="white")
    return image, f"{len(points)} points, {2 * extent:.3g} across"
