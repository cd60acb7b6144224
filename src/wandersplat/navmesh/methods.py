"""The methods that build a ground from Gaussians. This module does not import Numba, so that configs can use it."""

import reprlib
from typing import Literal, get_args

from wandersplat.utils.errors import InputError

# `visibility` casts rays through the Gaussians. `density` thresholds their summed opacity, as version 0.2.0 did.
GroundMethod = Literal["visibility", "density"]
DEFAULT_GROUND_METHOD: GroundMethod = "visibility"


def validate_ground_method(method: object) -> None:
    """Raise an `InputError` if `method` is not a `GroundMethod`."""
    if method not in get_args(GroundMethod):
        raise InputError(f"the ground method is {reprlib.repr(method)}, expected {' or '.join(get_args(GroundMethod))}")
