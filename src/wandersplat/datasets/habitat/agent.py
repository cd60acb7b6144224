"""Habitat's default agent. This module imports neither torch nor Numba."""

from wandersplat.navmesh import Body

HABITAT_BODY = Body(radius_m=0.1, height_m=1.5, climb_m=0.2)
