"""How episodes are distributed over workers."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError


@dataclass(frozen=True, kw_only=True)
class RunnerConfig:
    """The `runner.*` keys. Only `query_every_n` affects a score.

    Attributes:
        num_envs: Episodes that one worker runs in a batch.
        query_every_n: Simulator steps for which an `Action` is held.
        num_gpus: GPUs to use. Without a GPU, it still multiplies the number of workers.
        procs_per_gpu: Workers on each GPU.
        split_id: Index of the shard that this process runs.
        split_num: Number of shards.
        ray_address: Address of a running Ray cluster to start the workers on.
        in_process: Run one worker as a thread of this process, where a debugger can reach the policy.
        timeout_s: A worker that takes this long to build its policy, or makes no progress for this long, is killed.
        scene_memory_gb: Memory budget for the scenes that one worker has loaded. One scene always fits.
    """

    num_envs: Annotated[int, Meta(ge=1, le=65_536)] = 16
    query_every_n: Annotated[int, Meta(ge=1, le=10**9)] = 1
    num_gpus: Annotated[int, Meta(ge=1, le=4096)] = 1
    procs_per_gpu: Annotated[int, Meta(ge=1, le=256)] = 1
    split_id: Annotated[int, Meta(ge=0)] = 0
    split_num: Annotated[int, Meta(ge=1, le=10**9)] = 1
    ray_address: str | None = None
    in_process: bool = False
    timeout_s: Annotated[float, Meta(gt=0)] = 1800.0
    scene_memory_gb: Annotated[float, Meta(gt=0)] = 8.0

    def __post_init__(self) -> None:
        validate_config(self, "runner")
        if self.split_id >= self.split_num:
            raise InputError(f"runner.split_id is {self.split_id}, expected 0 to {self.split_num - 1} (split_num - 1).")

    @property
    def num_workers(self) -> int:
        return 1 if self.in_process else self.num_gpus * self.procs_per_gpu


@dataclass(frozen=True, kw_only=True)
class DatasetVideoConfig:
    """The `video.*` keys of `wandersplat render`.

    Attributes:
        fps: Frame rate.
        codec: Name of an FFmpeg encoder.
        step_m: Distance along the path between frames.
        lookahead_m: The camera faces the point that is this far ahead on the path.
        yaw_window: Number of frames over which the heading is smoothed.
    """

    fps: float = 10.0
    codec: str = "libx264"
    step_m: float = 0.05
    lookahead_m: float = 0.5
    yaw_window: int = 9

    def __post_init__(self) -> None:
        validate_config(self, "video")
