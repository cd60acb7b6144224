"""The agent's collision shape and traversal limits."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

BodyLength = Annotated[float, Meta(ge=0, le=10)]


@dataclass(frozen=True)
class Body:
    """An upright cylinder.

    Attributes:
        radius_m: Clearance from walls and drops.
        height_m: Minimum headroom.
        climb_m: Maximum step height, up or down.
        hole_m: Maximum width of a floor gap that the body crosses.
        slope_deg: Maximum slope of a ramp or a flight of stairs.

    Raises:
        InputError: If a length is outside [0, 10] m, `slope_deg` is outside [0, 90], or `climb_m >= height_m`.
    """

    radius_m: BodyLength = 0.2
    height_m: BodyLength = 1.2
    climb_m: BodyLength = 0.25
    hole_m: BodyLength = 0.3
    slope_deg: Annotated[float, Meta(ge=0, le=90)] = 45.0

    def __post_init__(self) -> None:
        # This also converts integers, so that 1 and 1.0 share a cache entry and a compiled kernel.
        validate_config(self, "body")
        if self.climb_m >= self.height_m:
            raise InputError(
                f"body.climb_m is {self.climb_m}, expected less than body.height_m ({self.height_m}). "
                "Lower body.climb_m."
            )
