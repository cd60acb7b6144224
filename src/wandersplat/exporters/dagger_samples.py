"""GN0's local DAgger layout: `ID/sample.json` holds one JSON line for each state, with the paths of its images."""

from __future__ import annotations

import bisect
import json
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from wandersplat.exporters.base import ExporterConfig
from wandersplat.exporters.dataset_directory import DatasetDirectory
from wandersplat.exporters.episode_values import is_image_goal
from wandersplat.policies.vlm.output_parser import BAE_ACTION_COUNT, parse_bae_output
from wandersplat.policies.vlm.prompts import format_prompt, read_gn0_prompt
from wandersplat.runs.records import QUERY_STEPS_NOTE, EpisodeRecord, format_session_id
from wandersplat.sim.actions import Step
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.polylines import compute_arc_lengths_m

if TYPE_CHECKING:
    from wandersplat.navmesh.occupancy_map import OccupancyMap
    from wandersplat.runs.run import Run
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

DEFAULT_PROMPT_TYPE = "V3"
STREAM_NAMES = {"current": "rgb", "history": "rgb_history", "top_view": "bev", "occupancy": "occ"}
ACTION_TOKENS = {Step.STOP: "<STOP>", Step.FORWARD: "<FWD>", Step.LEFT: "<LEFT>", Step.RIGHT: "<RIGHT>"}
WAYPOINT_DISTANCES_PX = np.arange(0, 61, 5)
COORDINATE_TOKEN_COUNT = 1000
_EPISODE_FILE_PATTERNS = ("sample.json", "meta.json", "image/model_input/*/[!.]*.png")


@dataclass(frozen=True, kw_only=True)
class DaggerSamplesConfig(ExporterConfig):
    """Config of `DaggerSamplesExporter`.

    Attributes:
        output_root: The dataset directory. The default is the run directory.
        prompt_type: BAE's prompt, which selects the images and is stored as text. With None, the samples have the
            images of V3 and no prompt text.
        prompt_file: GN0's `prompts.py`, or a text file with the template.
    """

    type = "dagger_samples"
    output_root: str | None = None
    prompt_type: Literal["V1", "V2", "V3"] | None = None
    prompt_file: str | None = None

    def __post_init__(self) -> None:
        validate_config(self)

    def get_output_path(self, run_path: Path) -> Path:
        """Return the dataset directory of the run in `run_path`."""
        return Path(self.output_root).expanduser() if self.output_root else run_path

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> DaggerSamplesExporter:
        """Construct the exporter.

        Raises:
            InputError: If the prompt cannot be read.
        """
        directory = DatasetDirectory(self.get_output_path(run_path), run_path, is_default=not self.output_root)
        template = read_gn0_prompt(self.prompt_type, self.prompt_file) if self.prompt_type else None
        return DaggerSamplesExporter(directory, self.prompt_type or DEFAULT_PROMPT_TYPE, template)


class DaggerSamplesExporter:
    """Labels each state with the discrete expert's next six actions, and saves the images of its prompt.

    Args:
        directory: The dataset directory.
        prompt_type: Selects the images, and whether waypoints are labelled.
        template: The prompt's template, or None if the policy has none.
    """

    def __init__(self, directory: DatasetDirectory, prompt_type: str, template: str | None) -> None:
        self._directory = directory
        self._prompt_type = prompt_type
        self._template = template

    def prepare_export(self) -> None:
        """Claim the dataset directory, unless it holds another dataset or modified files that would be replaced."""
        self._directory.validate_owner()
        self._directory.validate_files([self._directory.path / "meta/info.json"])  # It marks a LeRobot dataset.
        self._directory.validate_unfinished_episodes(self._directory.path, _EPISODE_FILE_PATTERNS)
        self._directory.claim_ownership()

    def export_episode(self, record: EpisodeRecord, replay: EpisodeReplay) -> None:
        """Write the episode's samples, and add their count to its notes. Only one prompt's frames are kept in memory.

        Raises:
            InputError: If the prompt needs an occupancy map and the scene has none.
        """
        # These modules import Numba and torch, which the coordinator must not.
        from wandersplat.exporters.expert_labels import compute_discrete_labels
        from wandersplat.policies.vlm.images import build_prompt_image
        from wandersplat.policies.vlm.policy import PROMPT_IMAGES

        session_id = format_session_id(record.scene_id, record.episode_id)
        episode_directory = self._directory.path / encode_file_name(session_id)
        image_names = PROMPT_IMAGES[self._prompt_type]
        occupancy_map = replay.scene.occupancy_map
        if occupancy_map:
            self._directory.write_text(episode_directory / "meta.json", _format_map_metadata(record, occupancy_map))
        elif "occupancy" in image_names:
            raise InputError(f"prompt_type={self._prompt_type} needs a map, and scene {record.scene_id} has none.")

        goal_inputs = self._write_goal_inputs(replay, episode_directory)
        labels = compute_discrete_labels(replay, BAE_ACTION_COUNT)
        observations = _iter_prompt_observations(replay, labels.steps.tolist(), image_names)
        lines = []
        for step, actions, observation in zip(labels.steps.tolist(), labels.actions, observations, strict=True):
            image_paths = []
            for name in image_names:
                image_paths.append(episode_directory / "image/model_input" / STREAM_NAMES[name] / f"{step}.png")
                with self._directory.create_file(image_paths[-1]) as temporary_path:
                    build_prompt_image(name, observation).save(temporary_path, compress_level=1)
            sample = {"episode_id": session_id, **self._create_sample(replay, step, actions, image_paths)}
            sample["input"].update(goal_inputs)
            lines.append(json.dumps(sample) + "\n")
        self._directory.write_text(episode_directory / "sample.json", "".join(lines))
        record.notes["num_samples"] = len(lines)

    def finalize_export(self, run: Run) -> None:
        """Do nothing: each episode's directory is complete by itself."""

    def _write_goal_inputs(self, replay: EpisodeReplay, episode_directory: Path) -> dict[str, str]:
        """Return the inputs of the tasks that GN0 lacks, and save the goal image if it is the only description."""
        from PIL import Image

        if replay.record.object_category:
            return {"object_category": replay.record.object_category}
        if not is_image_goal(replay.simulation):
            return {}
        path = episode_directory / "image/model_input/goal/0.png"
        with self._directory.create_file(path) as temporary_path:
            Image.fromarray(replay.read_observations(["goal_image"], [0])["goal_image"][0]).save(temporary_path)
        return {"goal_image_path": str(path)}

    def _create_sample(
        self, replay: EpisodeReplay, step: int, actions: np.ndarray, image_paths: list[Path]
    ) -> dict[str, Any]:
        record = replay.record
        occupancy_map = replay.scene.occupancy_map
        position_m = record.trajectory.positions_m[step]
        model_input = {
            "instruction": record.instruction,
            "prompt_text": self._template and format_prompt(self._template, record.instruction),
            "image_paths": [str(path) for path in image_paths],
            "cur_pixel": occupancy_map.to_pixels(position_m[None])[0].tolist() if occupancy_map else None,
            "occ_shape": occupancy_map.image.shape if occupancy_map else None,
            "goal_position": record.goal_m.tolist(),
            "agent_pose": [*position_m[:2].tolist(), math.degrees(record.trajectory.headings_rad[step])],
        }
        label = {"vlnce": f"<action>{','.join(ACTION_TOKENS[action] for action in actions)}</action>", "pixel": None}
        if occupancy_map and self._prompt_type != "V3":
            path_m = replay.resolved_episode.field.trace_path(position_m, replay.nodes[step])
            label["pixel"] = _format_waypoints(path_m, occupancy_map)
        label_source = "oracle_stop_at_goal" if actions[0] == Step.STOP else "oracle_astar_fallback"

        query_index, reply_text = _find_reply(record, step)
        predicted_actions = parse_bae_output(reply_text) if reply_text else None
        is_correct = None
        reasons = []
        if reply_text is not None:
            is_correct = bool(predicted_actions and predicted_actions[0] == actions[0])
            if not is_correct:
                reasons.append("first_action_differs" if predicted_actions else "unparsable")
        return {
            "llm_call_idx": query_index,
            "step_idx": step,
            "prompt_type": self._prompt_type,
            "in_obstacle": False,
            "input": model_input,
            "output": {"raw_text": reply_text, "actions": predicted_actions, "pixels": None, "token_probs": None},
            "validation": {
                "is_true": is_correct,
                "reasons": reasons,
                "distance_to_goal": record.trajectory.goal_distances_m[step],
            },
            "gt_true_pair": {"input": model_input, "output": label, "is_true": True, "source": label_source},
            "gt_build_reason": label_source,
        }


def _iter_prompt_observations(
    replay: EpisodeReplay, steps: list[int], image_names: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    """Yield what `build_prompt_image` needs at each of the ascending `steps`. Each frame is rendered once."""
    from wandersplat.policies.vlm.images import HISTORY_FRAME_COUNT

    observation: dict[str, Any] = {}
    occupancy_map = replay.scene.occupancy_map
    if occupancy_map:
        pixels = occupancy_map.to_pixels(replay.record.trajectory.positions_m)
        observation = {"occupancy": occupancy_map.image, "start_pixel": pixels[0]}
        if "top_view" in image_names:
            assert replay.renderer is not None
            observation["top_view"] = replay.renderer.render_map_view(occupancy_map, replay.scene_index)
    frames = replay.iter_frames(range(max(steps, default=-1) + 1))
    recent_frames: deque[np.ndarray] = deque(maxlen=HISTORY_FRAME_COUNT + 1)
    rendered_count = 0
    for step in steps:
        if "current" in image_names:
            recent_frames.extend(next(frames) for _ in range(step + 1 - rendered_count))
            rendered_count = step + 1
            observation["images"] = np.stack(recent_frames)
            observation["frame_steps"] = [step]
        if occupancy_map:
            observation["map_pixel"] = pixels[step]
        yield observation


def _find_reply(record: EpisodeRecord, step: int) -> tuple[int, str | None]:
    """Return the index of the latest query, and the model's text if that query was at `step`."""
    query_steps = record.notes.get(QUERY_STEPS_NOTE, [])
    replies = record.notes.get("replies", [])
    query_index = max(bisect.bisect_right(query_steps, step) - 1, 0)
    has_reply = query_index < min(len(replies), len(query_steps)) and query_steps[query_index] == step
    is_text = has_reply and isinstance(replies[query_index], str)  # A server's replies are mappings.
    return query_index, replies[query_index] if is_text else None


def _format_map_metadata(record: EpisodeRecord, occupancy_map: OccupancyMap) -> str:
    (corner_m,) = occupancy_map.to_world(np.array([[-0.5, -0.5]]))
    return json.dumps(
        {
            "scene": record.scene_id,
            "occ_shape": occupancy_map.image.shape,
            "scale": occupancy_map.cell_m,
            "corner": corner_m.tolist(),
        }
    )


def _format_waypoints(path_m: np.ndarray, occupancy_map: OccupancyMap) -> str:
    """Return BAE's coordinate tokens for points along a (P, 3) path."""
    arc_lengths_px = compute_arc_lengths_m(path_m[:, :2] / occupancy_map.pixel_size_m)
    waypoints_m = np.column_stack([np.interp(WAYPOINT_DISTANCES_PX, arc_lengths_px, values) for values in path_m.T])
    map_size_px = occupancy_map.image.shape[::-1]
    coordinates = np.rint(COORDINATE_TOKEN_COUNT * occupancy_map.to_pixels(waypoints_m) / map_size_px)
    tokens = coordinates.clip(0, COORDINATE_TOKEN_COUNT - 1).astype(int)
    return "[" + ",".join(f"[<{x}>,<{y}>]" for x, y in tokens) + "]"
