"""The on-disk cache of navigation meshes."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress

from wandersplat.navmesh import serialization
from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import CELL_SIZES_M
from wandersplat.navmesh.ground import Ground
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import get_cache_directory

_logger = logging.getLogger(__name__)


def load_or_build_ground(content_key: str, body: Body, build: Callable[[], Ground]) -> Ground:
    """Return a cached ground, or build it and add it to the cache.

    Args:
        content_key: Identifies the input geometry. It must change whenever that geometry changes.
        body: The body that `build` uses.
        build: Builds the ground. It is called only if the cache entry is missing or corrupt.
    """
    cache_key = repr((content_key, body, serialization.VERSION))
    file_stem = hashlib.sha256(cache_key.encode()).hexdigest()[:32]
    path = get_cache_directory() / "ground" / f"{file_stem}.npz"
    try:
        ground = Ground.load(path)
    except InputError:
        ground = build()
        with suppress(OSError):  # With a read-only or full disk, the next call builds again.
            ground.save(path)
    if ground.cell_m > CELL_SIZES_M[0]:
        _logger.warning(
            f"The scene is over 350 m across, so its ground has cells of {ground.cell_m} m. "
            "If it should be smaller, check its scale and remove distant outliers."
        )
    return ground
