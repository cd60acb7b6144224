"""`PedestrianConfig`. This module imports neither torch nor Numba."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.utils.config_parser import validate_config

MAX_PEDESTRIAN_COUNT = 32
APPEARANCE_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class PedestrianConfig:
    """The pedestrians of each env.

    Attributes:
        count: Number of pedestrians. Its flat key is `env.pedestrian_count`.
        reactive: Whether they avoid the robot. Otherwise they walk into it.
        speed_mps: Mean preferred speed. That of each pedestrian is within 20% of it.
        range_m: They start, and select each destination, within this distance of the robot.
    """

    count: Annotated[int, Meta(ge=0, le=MAX_PEDESTRIAN_COUNT)] = 0
    reactive: bool = True
    speed_mps: Annotated[float, Meta(ge=0, le=3)] = 1.0
    range_m: Annotated[float, Meta(ge=3, le=10_000)] = 10.0

    def __post_init__(self) -> None:
        validate_config(self, "pedestrians")
