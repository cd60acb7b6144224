"""Selection and concatenation of Gaussians, for files that store a scene in several parts."""

from dataclasses import replace

import numpy as np

from wandersplat.splats.gaussians import ARRAY_FIELDS, Splats
from wandersplat.splats.offsets import set_offset


def select_splats(splats: Splats, rows: slice | np.ndarray) -> Splats:
    """Return the Gaussians in `rows`. A slice gives views."""
    return replace(splats, **{name: getattr(splats, name)[rows] for name in ARRAY_FIELDS})


def concatenate_splats(parts: list[Splats]) -> Splats:
    """Join parts in order. The result has their highest SH degree, and the offset of the largest part."""
    if len(parts) == 1:
        return parts[0]
    offset = max(parts, key=len).offset
    sh = np.zeros((sum(map(len, parts)), max(part.sh.shape[1] for part in parts), 3), np.float32)
    start = 0
    for part in parts:
        sh[start : start + len(part), : part.sh.shape[1]] = part.sh
        start += len(part)
    return Splats(
        means=np.concatenate([set_offset(part, offset).means for part in parts]),
        quats=np.concatenate([part.quats for part in parts]),
        scales=np.concatenate([part.scales for part in parts]),
        opacities=np.concatenate([part.opacities for part in parts]),
        sh=sh,
        num_dropped=sum(part.num_dropped for part in parts),
        antialiased=parts[0].antialiased,
        offset=offset,
    )
