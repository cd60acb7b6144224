"""Writing of Gaussians to a PLY file, in INRIA's layout or in the compressed layout of SuperSplat and InteriorGS."""

import os
from pathlib import Path

import numpy as np

from wandersplat.splats import ply_properties
from wandersplat.splats.activation import BLOCK_ROWS, convert_to_raw
from wandersplat.splats.gaussians import SH_C0, Splats
from wandersplat.splats.ply_encodings import (
    STANDARD_ENCODING_COMMENT,
    could_be_linear_opacities,
    could_be_linear_scales,
)
from wandersplat.splats.ply_properties import CHUNK_ROWS, list_sh_rest_names
from wandersplat.utils.storage import atomic_path

_NORMAL_NAMES = ["nx", "ny", "nz"]  # INRIA's layout has normals, which are always zero.
_SORT_CELL_SIZE_M = 0.5
_MIN_LOG_SCALE = -20  # A zero scale would otherwise consume the precision of its whole chunk.


def save_ply(path: str | os.PathLike[str], splats: Splats) -> None:
    """Write Gaussians atomically in INRIA's binary layout, which every 3DGS tool reads.

    If `splats.offset` is not zero, it is added to the means, which are then written as doubles.

    Raises:
        InputError: If the file cannot be written.
    """
    raw = convert_to_raw(splats)
    property_names = [
        *_NORMAL_NAMES,
        *ply_properties.SH_DC_NAMES,
        *list_sh_rest_names(splats.sh.shape[1]),
        "opacity",
        *ply_properties.SCALE_NAMES,
        *ply_properties.QUAT_NAMES,
    ]
    mean_type = "double" if any(splats.offset) else "float"
    declarations = _declare_element("vertex", len(splats), mean_type, ply_properties.MEAN_NAMES)
    declarations += [f"property float {name}" for name in property_names]
    if could_be_linear_opacities(raw.opacity_logits) or could_be_linear_scales(raw.log_scales):
        declarations.insert(0, f"comment {STANDARD_ENCODING_COMMENT}")
    header = _encode_header(declarations, splats.antialiased)
    with atomic_path(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        file.write(header)
        for start in range(0, len(splats), BLOCK_ROWS):
            block = raw.select_rows(slice(start, start + BLOCK_ROWS))
            normals = np.zeros_like(block.means)
            sh_dc = block.sh[:, 0]
            sh_rest = [block.sh[:, 1:, channel] for channel in range(3)]
            opacity_logits = block.opacity_logits[:, None]
            # Each double is copied as two float32 words.
            means = (block.means + np.array(splats.offset)).view("<f4") if any(splats.offset) else block.means
            columns = [means, normals, sh_dc, *sh_rest, opacity_logits, block.log_scales, block.quats]
            file.write(np.hstack(columns, dtype="<f4").tobytes())


def write_compressed_ply(path: Path, splats: Splats) -> None:
    """Write Gaussians atomically in the lossy compressed layout.

    The Gaussians are sorted spatially, because the precision of a mean depends on the extent of its chunk.

    Raises:
        InputError: If the file cannot be written.
    """
    cells = np.floor(splats.means / _SORT_CELL_SIZE_M).astype(np.int64)
    order = np.lexsort(cells.T)
    raw = convert_to_raw(splats).select_rows(order)
    count = len(splats)

    mean_bounds, mean_fractions = _normalize_by_chunk(raw.means)
    scale_bounds, scale_fractions = _normalize_by_chunk(np.maximum(raw.log_scales, _MIN_LOG_SCALE))
    color_bounds, rgb_fractions = _normalize_by_chunk(0.5 + SH_C0 * raw.sh[:, 0])
    rgba_fractions = np.column_stack([rgb_fractions, splats.opacities[order]])
    chunk_table = np.hstack([mean_bounds, scale_bounds, color_bounds]).astype("<f4")
    packed_columns = [
        _pack_fractions(mean_fractions, ply_properties.VECTOR_BIT_WIDTHS),
        _pack_rotations(raw.quats),
        _pack_fractions(scale_fractions, ply_properties.VECTOR_BIT_WIDTHS),
        _pack_fractions(rgba_fractions, ply_properties.COLOR_BIT_WIDTHS),
    ]
    vertex_table = np.column_stack(packed_columns).astype("<u4")
    sh_rest = raw.sh[:, 1:].transpose(0, 2, 1).reshape(count, -1)
    sh_table = np.clip((sh_rest / 8 + 0.5) * 256, 0, 255).astype(np.uint8)  # The bytes cover [-4, 4].

    bound_names = ply_properties.MEAN_BOUND_NAMES + ply_properties.SCALE_BOUND_NAMES + ply_properties.COLOR_BOUND_NAMES
    declarations = _declare_element("chunk", len(chunk_table), "float", bound_names)
    declarations += _declare_element("vertex", count, "uint", ply_properties.PACKED_NAMES)
    if sh_table.size:
        declarations += _declare_element("sh", count, "uchar", list_sh_rest_names(splats.sh.shape[1]))
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(_encode_header(declarations, splats.antialiased))
        for table in (chunk_table, vertex_table, sh_table):
            file.write(table.tobytes())


def _declare_element(name: str, row_count: int, type_name: str, property_names: list[str]) -> list[str]:
    """Return the header lines of an element whose properties have one type."""
    property_lines = [f"property {type_name} {property_name}" for property_name in property_names]
    return [f"element {name} {row_count}", *property_lines]


def _encode_header(declarations: list[str], antialiased: bool) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0"]
    if antialiased:
        lines.append("comment SplatRenderMode: mip")
    lines += declarations
    lines.append("end_header\n")
    return "\n".join(lines).encode()


def _normalize_by_chunk(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each chunk's (chunks, 6) minimum and maximum, and the (N, 3) `values` as fractions of that range."""
    chunk_starts = np.arange(0, len(values), CHUNK_ROWS)
    chunk_indices = np.arange(len(values)) // CHUNK_ROWS
    minimums = np.minimum.reduceat(values, chunk_starts)
    maximums = np.maximum.reduceat(values, chunk_starts)
    ranges = np.maximum(maximums - minimums, 1e-12)
    fractions = (values - minimums[chunk_indices]) / ranges[chunk_indices]
    return np.hstack([minimums, maximums]), fractions


def _pack_rotations(quats: np.ndarray) -> np.ndarray:
    """Encode (N, 4) unit quaternions by their three smallest components, with the largest made positive."""
    largest_indices = np.abs(quats).argmax(axis=1)
    signs = np.sign(quats[np.arange(len(quats)), largest_indices])
    is_stored = np.arange(4) != largest_indices[:, None]
    stored_components = (quats * signs[:, None])[is_stored].reshape(-1, 3)
    packed = _pack_fractions(stored_components / np.sqrt(2) + 0.5, ply_properties.ROTATION_BIT_WIDTHS)
    return packed | (largest_indices.astype(np.uint32) << ply_properties.OMITTED_INDEX_SHIFT)


def _pack_fractions(fractions: np.ndarray, bit_widths: tuple[int, ...]) -> np.ndarray:
    """Quantise the columns of `fractions`, in [0, 1], into the bit fields of (N,) uint32 values, highest first."""
    packed = np.zeros(len(fractions), np.uint32)
    for column, bit_width in zip(fractions.T, bit_widths, strict=True):
        quantized = np.rint(np.clip(column, 0, 1) * (2**bit_width - 1)).astype(np.uint32)
        packed = (packed << bit_width) | quantized
    return packed
