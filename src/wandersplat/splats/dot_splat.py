"""The .splat format of antimatter15's viewer: 32 bytes per Gaussian, with no header."""

import numpy as np

from wandersplat.splats.activation import RawGaussians, compute_logits, decode_splats, validate_gaussian_count
from wandersplat.splats.gaussians import SH_C0, Splats

_ROW_DTYPE = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])
_MAX_SAMPLE_ROWS = 1000
_MIN_VALID_FRACTION = 0.95
_NORM_TOLERANCE = 0.05


def is_dot_splat(data: memoryview) -> bool:
    """Detect the format statistically: nearly every row must have a unit quaternion and non-negative scales."""
    if len(data) % _ROW_DTYPE.itemsize != 0:
        return False
    table = np.frombuffer(data, _ROW_DTYPE)
    sample = table[:: len(table) // _MAX_SAMPLE_ROWS + 1]
    norms = np.linalg.norm(_decode_quats(sample), axis=1)
    with np.errstate(invalid="ignore"):
        is_valid = (np.abs(norms - 1) < _NORM_TOLERANCE) & (sample["scale"] >= 0).all(axis=1)
    return bool(is_valid.mean() >= _MIN_VALID_FRACTION)


def read_dot_splat(data: memoryview) -> Splats:
    """Decode a file that `is_dot_splat` accepts.

    Raises:
        FormatError: If it has too many Gaussians, or no finite one.
    """
    table = np.frombuffer(data, _ROW_DTYPE)
    validate_gaussian_count(len(table))

    def decode_block(rows: slice, output: RawGaussians) -> None:
        block = table[rows]
        output.means[:] = block["mean"]
        output.quats[:] = _decode_quats(block)
        output.log_scales[:] = np.log(block["scale"])
        output.opacity_logits[:] = compute_logits(block["rgba"][:, 3] / 255)
        output.sh[:, 0] = (block["rgba"][:, :3] / 255 - 0.5) / SH_C0

    return decode_splats(len(table), sh_count=1, decode_block=decode_block)


def _decode_quats(table: np.ndarray) -> np.ndarray:
    return table["quat"] / 128 - 1
