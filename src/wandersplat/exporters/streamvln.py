"""StreamVLN's training layout: `annotations.json`, and one directory of JPEG frames for each episode."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wandersplat.exporters.discrete_episodes import DiscreteDatasetConfig, DiscreteDatasetExporter
from wandersplat.exporters.episode_dataset import DEFAULT_INSTRUCTION, EpisodeEntry

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

START_ACTION = -1
JPEG_QUALITY = 90


@dataclass(frozen=True, kw_only=True)
class StreamVlnConfig(DiscreteDatasetConfig):
    """Config of `StreamVlnExporter`."""

    type = "streamvln"

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> StreamVlnExporter:
        """Construct the exporter."""
        return StreamVlnExporter(self, run_path, simulation)


class StreamVlnExporter(DiscreteDatasetExporter[StreamVlnConfig]):
    """Writes one frame for each entry of `actions`, which is the action that led to that frame."""

    episodes_directory_name = "images"
    turn_step_deg = 15.0

    def write_episode(self, replay: EpisodeReplay, directory: Path) -> dict[str, Any]:
        """Write `rgb/001.jpg` and onward. The final STOP is not listed, because the loader appends it."""
        from PIL import Image

        replay, actions = self.select_trajectory(replay)
        (directory / "rgb").mkdir(parents=True)
        for step, rgb in enumerate(self.iter_images(replay, directory)):
            Image.fromarray(rgb).save(directory / "rgb" / f"{step + 1:03d}.jpg", quality=JPEG_QUALITY)
        instruction = replay.record.instruction or DEFAULT_INSTRUCTION
        return {"instructions": [instruction], "actions": [START_ACTION, *actions[:-1].tolist()]}

    def write_index(self, entries: Sequence[EpisodeEntry]) -> None:
        """Write `annotations.json`."""
        root = self.directory.path
        annotations = [
            {"id": index, "video": self.get_episode_path(entry.session_id).relative_to(root).as_posix(), **entry.values}
            for index, entry in enumerate(entries)
        ]
        self.directory.write_text(root / "annotations.json", json.dumps(annotations))
