"""ROS 2 bags in the MCAP format, one for each episode. Writing them needs no ROS installation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wandersplat.exporters.episode_dataset import EpisodeDatasetConfig, EpisodeDatasetExporter
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.utils.errors import require_extra

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

VIRTUAL_LIDAR_NAME = "virtual_lidar"


@dataclass(frozen=True, kw_only=True)
class RosbagConfig(EpisodeDatasetConfig):
    """Config of `RosbagExporter`."""

    type = "rosbag"
    depth: bool = True

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> RosbagExporter:
        """Construct the exporter.

        Raises:
            InputError: If the extra `ros` is not installed.
        """
        with require_extra("ros"):
            import rosbags.rosbag2  # noqa: F401
        return RosbagExporter(self, run_path, simulation)


class RosbagExporter(EpisodeDatasetExporter[RosbagConfig]):
    """Writes the bag `ID/`. A robot without a planar lidar gets the default one, so that each bag has `/scan`."""

    def write_episode(self, replay: EpisodeReplay, directory: Path) -> dict[str, Any]:
        """Write the bag, with one message of each sensor for the initial state and one for each step."""
        from wandersplat.exporters.ros_topics import write_bag

        robot = replay.simulation.robot
        if not any(isinstance(config, LidarConfig) and config.is_planar for config in robot.sensors.values()):
            robot = replace(robot, sensors={VIRTUAL_LIDAR_NAME: LidarConfig(), **robot.sensors})
            replay = replace(replay, simulation=replace(replay.simulation, robot=robot))
        write_bag(replay, self.cameras, directory, include_depth=self.config.depth)
        return {}
