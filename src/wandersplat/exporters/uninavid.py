"""Uni-NaVid's training layout: for every fourth step, the video up to that step and the next four actions."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wandersplat.exporters.discrete_episodes import MAX_ACTION_COUNT, DiscreteDatasetConfig, DiscreteDatasetExporter
from wandersplat.exporters.episode_dataset import DEFAULT_INSTRUCTION, EpisodeEntry
from wandersplat.exporters.video import VideoFormat, copy_video_prefix
from wandersplat.sim.actions import Step
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

FPS = 1  # At a higher rate, the loader would drop frames.
ACTIONS_PER_SAMPLE = 4
INSTRUCTION_FIELD = "{}"
IMAGE_TOKEN = "<image>"
NAVIGATION_MARKER = "a video of historical observations and an image of the current observation"


@dataclass(frozen=True, kw_only=True)
class UniNavidConfig(DiscreteDatasetConfig):
    """Config of `UniNavidExporter`.

    Attributes:
        prompt_file: A UTF-8 text file with the model's prompt, with `{}` for the instruction. It is required.
    """

    type = "uninavid"
    prompt_file: str | None = None

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> UniNavidExporter:
        """Construct the exporter."""
        return UniNavidExporter(self, run_path, simulation)


class UniNavidExporter(DiscreteDatasetExporter[UniNavidConfig]):
    """Encodes each episode once, and copies the prefixes of that video, so that no sample shows a future frame.

    Raises:
        InputError: If the prompt is missing or invalid.
    """

    episodes_directory_name = "nav_videos"
    turn_step_deg = 30.0

    def __init__(self, config: UniNavidConfig, run_path: Path, simulation: SimulationConfig) -> None:
        super().__init__(config, run_path, simulation)
        self._template = _read_template(config.prompt_file)
        del self.settings["prompt_file"]  # Only the index holds the prompt, so another one needs no rendering.

    def write_episode(self, replay: EpisodeReplay, directory: Path) -> dict[str, Any]:
        """Write `STEP.mp4` for each sample."""
        replay, actions = self.select_trajectory(replay)
        full_path = directory / "full.mp4"
        VideoFormat(FPS, keyframe_interval=MAX_ACTION_COUNT).write_video(full_path, self.iter_images(replay, directory))
        for step in range(0, len(actions), ACTIONS_PER_SAMPLE):
            copy_video_prefix(full_path, directory / f"{step:03d}.mp4", step + 1)
        full_path.unlink()
        return {"instruction": replay.record.instruction or DEFAULT_INSTRUCTION, "actions": actions.tolist()}

    def write_index(self, entries: Sequence[EpisodeEntry]) -> None:
        """Write `annotations.json`. The last answer of an episode is padded with `stop`."""
        root = self.directory.path
        samples = []
        for entry in entries:
            relative_path = self.get_episode_path(entry.session_id).relative_to(root).as_posix()
            prompt = self._template.replace(INSTRUCTION_FIELD, entry.values["instruction"])
            actions = entry.values["actions"]
            words = [Step(action).name.lower() for action in [*actions, *[Step.STOP] * ACTIONS_PER_SAMPLE]]
            for step in range(0, len(actions), ACTIONS_PER_SAMPLE):
                answer = " ".join(words[step : step + ACTIONS_PER_SAMPLE])
                sample = {
                    "id": f"NAV_ID_{entry.session_id}_{step:03d}",
                    "video": f"{relative_path}/{step:03d}.mp4",
                    "conversations": [{"from": "human", "value": prompt}, {"from": "gpt", "value": answer}],
                }
                samples.append(sample)
        self.directory.write_text(root / "annotations.json", json.dumps(samples))


def _read_template(prompt_file: str | None) -> str:
    if prompt_file is None:
        raise InputError(
            "uninavid needs prompt_file: a text file with the value of promt_template in Uni-NaVid's "
            "offline_eval_uninavid.py."
        )
    try:
        template = Path(prompt_file).expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"prompt_file is {prompt_file}, which cannot be read as UTF-8 text: {error}") from None
    if template.count(INSTRUCTION_FIELD) != 1 or NAVIGATION_MARKER not in template or IMAGE_TOKEN not in template:
        raise InputError(
            f"{prompt_file} must hold only the prompt, with one {INSTRUCTION_FIELD} for the instruction, "
            f"{IMAGE_TOKEN}, and the words {NAVIGATION_MARKER!r}."
        )
    return template
