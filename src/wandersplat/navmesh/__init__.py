"""Navigation meshes: the walkable surface, collision and geodesic distances."""

from typing import TYPE_CHECKING

from wandersplat.navmesh.body import Body
from wandersplat.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from wandersplat.navmesh.cache import load_or_build_ground
    from wandersplat.navmesh.distance_field import DistanceField, DistanceFieldBatch
    from wandersplat.navmesh.ground import Ground

__all__ = ["Body", "DistanceField", "DistanceFieldBatch", "Ground", "load_or_build_ground"]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "DistanceField": "distance_field",
        "DistanceFieldBatch": "distance_field",
        "Ground": "ground",
        "load_or_build_ground": "cache",
    },
)
