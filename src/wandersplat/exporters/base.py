"""The exporter extension point."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    from wandersplat.runs.records import EpisodeRecord
    from wandersplat.runs.run import Run
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay


class Exporter(Protocol):
    """Writes finished episodes in another format. The coordinator and each worker have their own instance."""

    def prepare_export(self) -> None:
        """Check and claim the output location, in the coordinator, before any episode runs.

        Raises:
            InputError: If exporting would replace or mix with files of another run or tool.
        """

    def export_episode(self, record: EpisodeRecord, replay: EpisodeReplay) -> None:
        """Write one episode, in a worker, before its record is stored. It must be idempotent and thread-safe."""

    def finalize_export(self, run: Run) -> None:
        """Write whatever depends on all episodes, in the coordinator. It is called again after each resume."""


class ExporterConfig(ComponentConfig):
    """Base class of exporter configs."""

    registry = Registry(
        "exporters",
        {
            "video": "wandersplat.exporters.media:VideoExporterConfig",
            "images": "wandersplat.exporters.media:ImageExporterConfig",
            "dagger_samples": "wandersplat.exporters.dagger_samples:DaggerSamplesConfig",
            "lerobot": "wandersplat.exporters.lerobot_v2:LeRobotConfig",
            "lerobot_v3": "wandersplat.exporters.lerobot_v3:LeRobotV3Config",
            "streamvln": "wandersplat.exporters.streamvln:StreamVlnConfig",
            "uninavid": "wandersplat.exporters.uninavid:UniNavidConfig",
            "rosbag": "wandersplat.exporters.rosbag:RosbagConfig",
        },
    )

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> Exporter:
        """Construct the exporter for the run directory `run_path`, without writing anything."""
        raise NotImplementedError
