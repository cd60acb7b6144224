"""The on-disk cache of hierarchies, which spares a sweep over many scenes from building each in every run."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from wandersplat.render.hierarchy.builder import Hierarchy, build_hierarchy
from wandersplat.utils.storage import atomic_path, get_cache_directory

MIN_CACHED_GAUSSIAN_COUNT = 200_000  # The hierarchy of a smaller scene is built in about a tenth of a second.
MAX_CACHE_BYTES = 8 << 30  # Beyond this, the least recently used files are deleted.


def load_or_build_hierarchy(
    gaussians: np.ndarray,
    constant_sh: np.ndarray,
    compute_morton_order: Callable[[], np.ndarray],
    *,
    antialiased: bool,
    thread_count: int,
) -> Hierarchy:
    """Return a cached hierarchy, or build it and add it to the cache.

    The arguments are those of `build_hierarchy`. `compute_morton_order` is called only if the hierarchy is built.
    """

    def build() -> Hierarchy:
        morton_order = compute_morton_order()
        return build_hierarchy(gaussians, constant_sh, morton_order, antialiased=antialiased, thread_count=thread_count)

    if len(gaussians) < MIN_CACHED_GAUSSIAN_COUNT:
        return build()
    content_hash = hashlib.sha256(_compute_source_digest() + bytes([antialiased]))
    content_hash.update(gaussians)
    content_hash.update(constant_sh)
    path = get_cache_directory() / "hierarchies" / f"{content_hash.hexdigest()[:32]}.npz"
    hierarchy = _read_hierarchy(path)
    if hierarchy is None:
        hierarchy = build()
        with suppress(OSError), atomic_path(path) as temporary_path:  # On a full disk, the next call builds again.
            np.savez(temporary_path, **hierarchy._asdict())
    with suppress(OSError):  # The directory may be read-only, or another process may be evicting.
        os.utime(path)
        _evict_files(path.parent)
    return hierarchy


@cache
def _compute_source_digest() -> bytes:
    """Return a digest of the code that builds a hierarchy, so that no change to it can read a stale file."""
    package_directory = Path(str(files("wandersplat.render")))
    paths = [package_directory / name for name in ("gaussian_math.py", "packing.py", "structs.py")]
    paths += sorted(package_directory.glob("hierarchy/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _read_hierarchy(path: Path) -> Hierarchy | None:
    """Return None if the file is missing or corrupt."""
    try:
        with zipfile.ZipFile(path) as archive:
            # Reading a whole member verifies its checksum before NumPy parses it.
            arrays = [np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in Hierarchy._fields]
    except Exception:  # A corrupt archive can raise almost any exception.
        return None
    return Hierarchy(*arrays)


def _evict_files(directory: Path) -> None:
    """Delete the least recently used files of `directory` that exceed MAX_CACHE_BYTES."""
    statuses = {path: path.stat() for path in directory.glob("*.npz")}
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink()
