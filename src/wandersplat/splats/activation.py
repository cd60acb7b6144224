"""Conversion between the raw parameters that files store and the activated `Splats`, which every reader shares."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from wandersplat.splats.gaussians import SH_COUNTS, Splats
from wandersplat.splats.offsets import select_offset, subtract_offset, validate_position_precision
from wandersplat.utils.file_formats import (
    CORRUPT_FILE_ADVICE,
    MAX_COMPRESSION_RATIO,
    FormatError,
    compute_decompression_limit,
)

MAX_GAUSSIANS = 100_000_000
# A block stays in the CPU cache from decoding to validation, and is large enough that threads seldom take the GIL.
BLOCK_ROWS = 32768
STANDARD_EXPORT_ADVICE = "Train or export the scene as standard 3DGS."
SH_DEGREE_ADVICE = "Export it with SH degree 3 or less."

_MAX_THREADS = 8  # More threads would be limited by memory bandwidth.
_MAX_STORED_LOGIT = 40
_MAX_COORDINATE = float(np.finfo(np.float32).max) / 2  # The difference of two coordinates must be a finite float32.

_logger = logging.getLogger(__name__)


class RawGaussians(NamedTuple):
    """Gaussian parameters before activation, as 3DGS trainers store them."""

    means: np.ndarray  # (N, 3) in metres
    quats: np.ndarray  # (N, 4) in wxyz order, not normalised
    log_scales: np.ndarray  # (N, 3)
    opacity_logits: np.ndarray  # (N,), possibly infinite
    sh: np.ndarray  # (N, K, 3)

    def select_rows(self, rows: slice | np.ndarray) -> "RawGaussians":
        """Index every array. A slice gives views."""
        return RawGaussians(*(array[rows] for array in self))


def validate_gaussian_count(count: int) -> None:
    """Raise `FormatError` unless a file's declared number of Gaussians is from 1 to `MAX_GAUSSIANS`."""
    if count > MAX_GAUSSIANS:
        raise FormatError(f"declares {count:,} Gaussians; the limit is {MAX_GAUSSIANS:,}. Split or decimate the scene.")
    if count <= 0:
        raise FormatError("contains no Gaussians. Export the scene again.")


def validate_decompressed_size(decompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise `FormatError` if a file's declared size after decompression is implausible."""
    if decompressed_bytes > compute_decompression_limit(compressed_bytes):
        raise FormatError(
            f"declares content of over {MAX_COMPRESSION_RATIO} times its size, like a decompression bomb. "
            f"{CORRUPT_FILE_ADVICE}"
        )


def validate_sh_count(sh_count: int) -> None:
    """Raise `FormatError` unless the number of coefficients per channel is that of a degree from 0 to 3."""
    if sh_count not in SH_COUNTS:
        raise FormatError(f"has {sh_count} SH coefficients per channel; expected 1, 4, 9 or 16. {SH_DEGREE_ADVICE}")


def decode_smallest_three(stored_components: np.ndarray, omitted_indices: np.ndarray) -> np.ndarray:
    """Reconstruct unit quaternions from three components each.

    Args:
        stored_components: (N, 3) components, in their original order.
        omitted_indices: (N,) index of the fourth component, which is non-negative.

    Returns:
        (N, 4) float32 quaternions.
    """
    quats = np.empty((len(stored_components), 4), np.float32)
    is_omitted = np.arange(4) == omitted_indices[:, None]
    quats[is_omitted] = np.sqrt(np.maximum(0, 1 - np.square(stored_components).sum(axis=1)))
    quats[~is_omitted] = stored_components.ravel()
    return quats


def compute_logits(opacities: np.ndarray) -> np.ndarray:
    """Return the inverse sigmoid of opacities in [0, 1]. It is infinite at 0 and 1."""
    with np.errstate(divide="ignore"):
        return np.log(opacities / (1 - opacities))


def compute_clamped_logits(opacities: np.ndarray) -> np.ndarray:
    """Like `compute_logits`, but clamp the opacities above 1 that decimated scenes contain, and log a warning."""
    exceeds_one = (opacities > 1) & (opacities < np.inf)
    clamped_count = np.count_nonzero(exceeds_one)
    if clamped_count:
        _logger.warning(f"{clamped_count:,} opacities above 1 are clamped to 1, so those Gaussians render fainter")
    with np.errstate(invalid="ignore"):
        return compute_logits(np.where(exceeds_one, 1, opacities))


def decode_splats(
    count: int, sh_count: int, decode_block: Callable[[slice, RawGaussians], None], *, antialiased: bool = False
) -> Splats:
    """Decode and activate Gaussians in parallel blocks, and drop those with a value that is not finite.

    Args:
        count: The number of Gaussians in the file.
        sh_count: Spherical harmonics coefficients per channel.
        decode_block: Called from several threads as `decode_block(rows, output)`. It must fill the arrays of `output`
            with the file's Gaussians in `rows`. The means are float64, and the other arrays float32.
        antialiased: The value of `Splats.antialiased`.

    Raises:
        FormatError: If no Gaussian is finite, or the exporter rounded distant positions.
    """
    gaussians = RawGaussians(
        means=np.empty((count, 3), np.float64),
        quats=np.empty((count, 4), np.float32),
        log_scales=np.empty((count, 3), np.float32),
        opacity_logits=np.empty(count, np.float32),
        sh=np.empty((count, sh_count, 3), np.float32),
    )

    def process_block(start: int) -> np.ndarray:
        rows = slice(start, min(start + BLOCK_ROWS, count))
        block = gaussians.select_rows(rows)
        with np.errstate(all="ignore"):
            decode_block(rows, block)
            _activate_in_place(block)
            return start + _find_non_finite_rows(block)

    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as executor:
        dropped_rows = np.concatenate(list(executor.map(process_block, range(0, count, BLOCK_ROWS))))
    if len(dropped_rows) == count:
        raise FormatError(f"none of its {count:,} Gaussians is finite. {CORRUPT_FILE_ADVICE}")
    positions = _remove_rows(gaussians.means, dropped_rows)
    offset = select_offset(positions)
    validate_position_precision(positions, offset)
    return Splats(
        means=subtract_offset(positions, offset),
        quats=_remove_rows(gaussians.quats, dropped_rows),
        scales=_remove_rows(gaussians.log_scales, dropped_rows),
        opacities=_remove_rows(gaussians.opacity_logits, dropped_rows),
        sh=_remove_rows(gaussians.sh, dropped_rows),
        num_dropped=len(dropped_rows),
        antialiased=antialiased,
        offset=offset,
    )


def convert_to_raw(splats: Splats) -> RawGaussians:
    """Invert the activations. All results are finite, because other programs may not read infinities."""
    return RawGaussians(
        means=splats.means,
        quats=splats.quats,
        log_scales=np.log(np.maximum(splats.scales, np.finfo(np.float32).tiny)),
        opacity_logits=np.clip(compute_logits(splats.opacities), -_MAX_STORED_LOGIT, _MAX_STORED_LOGIT),
        sh=splats.sh,
    )


def _activate_in_place(block: RawGaussians) -> None:
    """Normalise the quaternions, and overwrite the log scales with scales and the logits with opacities."""
    norms = np.sqrt(np.einsum("ij,ij->i", block.quats, block.quats))
    divisors = np.where(norms < np.inf, norms, np.nan)  # A norm that overflows invalidates the row.
    np.divide(block.quats, divisors[:, None], out=block.quats)
    block.means[np.abs(block.means) > _MAX_COORDINATE] = np.nan
    np.exp(block.log_scales, out=block.log_scales)
    block.opacity_logits[:] = 1 / (1 + np.exp(-block.opacity_logits))


def _find_non_finite_rows(block: RawGaussians) -> np.ndarray:
    row_count = len(block.means)
    is_invalid = np.zeros(row_count, bool)
    for array in block:
        is_finite = np.isfinite(array)
        if not is_finite.all():
            is_invalid |= ~is_finite.reshape(row_count, -1).all(axis=1)
    return np.flatnonzero(is_invalid)


def _remove_rows(array: np.ndarray, sorted_rows: np.ndarray) -> np.ndarray:
    """Compact `array` in place and return its remaining rows, so that one invalid Gaussian does not double memory."""
    if len(sorted_rows) == 0:
        return array
    is_kept = np.ones(len(array), bool)
    is_kept[sorted_rows] = False
    write_index = sorted_rows[0]
    for start in range(sorted_rows[0], len(array), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        kept_values = array[rows][is_kept[rows]]
        array[write_index : write_index + len(kept_values)] = kept_values
        write_index += len(kept_values)
    return array[:write_index]
