"""Reading of Gaussians from a PLY file, in INRIA's layout or in SuperSplat's compressed layout."""

import re
from dataclasses import replace

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from wandersplat.splats import ply_properties
from wandersplat.splats.activation import (
    SH_DEGREE_ADVICE,
    STANDARD_EXPORT_ADVICE,
    RawGaussians,
    compute_clamped_logits,
    compute_logits,
    decode_smallest_three,
    decode_splats,
    validate_gaussian_count,
)
from wandersplat.splats.gaussians import SH_C0, SH_COUNTS, Splats
from wandersplat.splats.offsets import select_offset, validate_position_precision
from wandersplat.splats.ply_container import PlyElement, PlyHeader, read_header, read_tables
from wandersplat.splats.ply_encodings import detect_encodings, is_coefficient_major
from wandersplat.splats.ply_properties import (
    CHUNK_ROWS,
    MEAN_NAMES,
    PACKED_NAMES,
    QUAT_NAMES,
    SCALE_NAMES,
    SH_DC_NAMES,
    list_sh_rest_names,
)
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

_SUPPORTED_RENDER_MODES = {"default", "mip", "2dgs"}
_OPACITY_NAMES = ("opacity_linear", "opacity", "alpha")  # In order of precedence.
_COLOR_NAME_SETS = (["red", "green", "blue"], ["r", "g", "b"], ["diffuse_red", "diffuse_green", "diffuse_blue"])
_FRACTION_TYPES = ("f", "u1", "u2")
# Unclamped float colours exceed 1, but few by this much.
_MAX_FLOAT_COLOR = 4
_MAX_OUTLIER_FRACTION = 0.1

# A compressed coefficient is the centre of one of 256 intervals of [-4, 4]. Bytes 0 and 255 are the range's limits.
_SH_VALUE_BY_BYTE = (np.concatenate([[0], (np.arange(1, 255) + 0.5) / 256, [1]]) * 8 - 4).astype(np.float32)


def read_ply(data: memoryview) -> Splats:
    """Decode a PLY file of Gaussians.

    Raises:
        FormatError: If the file is corrupt, contains no Gaussians, or needs an unsupported rendering method.
    """
    header = read_header(data)
    if "vertex" not in header.elements:
        raise FormatError("is a PLY with no vertex element. Pass the PLY that a 3DGS trainer wrote.")
    _remove_scalar_prefix(header.elements["vertex"])
    if header.format == "ascii":  # Text declared as float can have the digits of a georeferenced position.
        property_types = header.elements["vertex"].property_types
        property_types.update({name: "f8" for name in MEAN_NAMES if property_types.get(name) == "f4"})
    _validate_model(header)
    validate_gaussian_count(header.elements["vertex"].row_count)
    tables = read_tables(data, header)
    if "vertex" not in tables:
        raise FormatError(f"has list properties in or before its vertex element. {STANDARD_EXPORT_ADVICE}")
    is_compressed = "chunk" in header.elements
    splats = _read_compressed_layout(header, tables) if is_compressed else _read_inria_layout(header, tables["vertex"])
    return replace(splats, antialiased=True) if _is_antialiased(header) else splats


def _join_comments(header: PlyHeader) -> str:
    return "\n".join(header.comments).lower()


def _find_render_modes(header: PlyHeader) -> set[str]:
    return set(re.findall(r"splatrendermode\s*:\s*(\S+)", _join_comments(header)))


def _validate_model(header: PlyHeader) -> None:
    """Reject files that are not Gaussians, or whose Gaussians were trained for an unsupported rendering method."""
    property_names = header.elements["vertex"].property_types.keys()
    if "f_anchor_feat_0" in property_names or "f_offset_0" in property_names:
        raise FormatError(f"is a Scaffold-GS scene, which needs its neural network. {STANDARD_EXPORT_ADVICE}")
    unsupported_modes = _find_render_modes(header) - _SUPPORTED_RENDER_MODES
    if unsupported_modes:
        mode = min(unsupported_modes)[:40]
        raise FormatError(f"declares the unsupported render mode {mode!r}. {STANDARD_EXPORT_ADVICE}")
    if property_names.isdisjoint([*SH_DC_NAMES, *SCALE_NAMES, *QUAT_NAMES, *PACKED_NAMES]):
        raise FormatError("is a mesh or point cloud, not Gaussians. Pass the PLY that a 3DGS trainer wrote (3dgs.ply).")


def _is_antialiased(header: PlyHeader) -> bool:
    has_3d_filter = "filter_3D" in header.elements["vertex"].property_types
    has_antialiasing_flag = re.search(r"anti_?aliasing\s*=\s*(1|true)", _join_comments(header)) is not None
    return "mip" in _find_render_modes(header) or has_3d_filter or has_antialiasing_flag


def _read_inria_layout(header: PlyHeader, vertices: np.ndarray) -> Splats:
    property_names = _get_property_names(vertices)
    opacity_name = next((name for name in _OPACITY_NAMES if name in property_names), "opacity")
    scale_names = SCALE_NAMES if "scale_2" in property_names else SCALE_NAMES[:2]
    color_names = _find_color_names(vertices)
    required_names = [*MEAN_NAMES, *([] if color_names else SH_DC_NAMES), *scale_names, *QUAT_NAMES]
    _validate_properties(vertices, required_names, "f")
    _validate_properties(vertices, [opacity_name, *color_names], _FRACTION_TYPES)
    sh_count = _count_sh_coefficients(vertices, "f")
    sh_rest_names = list_sh_rest_names(sh_count)
    color_maximum = _find_fraction_maximum(_get_columns(vertices, color_names)) if color_names else 1

    opacities = vertices[opacity_name]
    is_logit_column = opacity_name == "opacity" and opacities.dtype.kind == "f"
    encodings = detect_encodings(
        _join_comments(header),
        _get_columns(vertices, MEAN_NAMES),
        _get_columns(vertices, scale_names),
        opacities if is_logit_column else None,
    )
    # An exporter that skips the inverse activations may skip the transposition of f_rest too.
    if any(encodings) and sh_rest_names and is_coefficient_major(_get_columns(vertices, sh_rest_names)):
        sh_rest_names = sh_rest_names[0::3] + sh_rest_names[1::3] + sh_rest_names[2::3]
    if is_logit_column and not encodings.has_linear_opacities:
        opacity_logits = opacities
    else:
        is_fraction = opacities.dtype.kind == "f" and opacity_name != "alpha"
        opacity_logits = compute_clamped_logits(opacities / (1 if is_fraction else _find_fraction_maximum(opacities)))

    def decode_block(rows: slice, output: RawGaussians) -> None:
        block = vertices[rows]
        output.means[:] = _get_columns(block, MEAN_NAMES)
        output.quats[:] = _get_columns(block, QUAT_NAMES)
        output.log_scales[:, 2] = -np.inf  # A 2DGS disc has no third scale, and zero thickness.
        scales = _get_columns(block, scale_names)
        output.log_scales[:, : len(scale_names)] = np.log(scales) if encodings.has_linear_scales else scales
        output.opacity_logits[:] = opacity_logits[rows]
        if color_names:
            output.sh[:, 0] = (_get_columns(block, color_names) / color_maximum - 0.5) / SH_C0
        else:
            output.sh[:, 0] = _get_columns(block, SH_DC_NAMES)
        if sh_rest_names:
            _copy_sh_rest(_get_columns(block, sh_rest_names), output.sh)
        if "filter_3D" in property_names:
            _apply_3d_filter(output, block["filter_3D"])

    return decode_splats(len(vertices), sh_count, decode_block)


def _find_color_names(vertices: np.ndarray) -> list[str]:
    """Return the properties of a plain RGB colour, or an empty list if there are none or if SH coefficients exist."""
    property_names = set(_get_property_names(vertices))
    if not property_names.isdisjoint(SH_DC_NAMES):
        return []
    return next((names for names in _COLOR_NAME_SETS if property_names.issuperset(names)), [])


def _find_fraction_maximum(values: np.ndarray) -> int:
    """Return the stored value that means 1. Exporters also write bytes as floats and as 16-bit integers."""
    if values.dtype == np.uint8:
        return 255
    largest_value = np.max(values, initial=0, where=np.isfinite(values))
    if values.dtype.kind == "f" and np.count_nonzero(values > _MAX_FLOAT_COLOR) <= _MAX_OUTLIER_FRACTION * values.size:
        return 1
    return 255 if largest_value < 256 else 65535


def _remove_scalar_prefix(vertex_element: PlyElement) -> None:
    """Remove the prefix that CloudCompare gives to scalar fields, unless the name without it is taken."""
    property_types: dict[str, str] = {}
    for name, type_code in vertex_element.property_types.items():
        short_name = re.sub(r"(?i)^(scalar_)+", "", name)
        is_taken = not short_name or short_name in vertex_element.property_types or short_name in property_types
        property_types[name if is_taken else short_name] = type_code
    vertex_element.property_types = property_types


def _apply_3d_filter(gaussians: RawGaussians, filter_scales_m: np.ndarray) -> None:
    """Apply Mip-Splatting's 3D filter in place: add its variance to each axis, and preserve the Gaussian's integral."""
    log_filter_variances = np.log(np.square(filter_scales_m))[:, None]
    filtered_log_scales = np.logaddexp(2 * gaussians.log_scales, log_filter_variances) / 2
    volume_ratios = np.exp((gaussians.log_scales - filtered_log_scales).sum(axis=1))
    gaussians.opacity_logits[:] = compute_logits(volume_ratios / (1 + np.exp(-gaussians.opacity_logits)))
    gaussians.log_scales[:] = filtered_log_scales


def _read_compressed_layout(header: PlyHeader, tables: dict[str, np.ndarray]) -> Splats:
    vertices = tables["vertex"]
    chunks = tables.get("chunk")
    sh_table = tables.get("sh")
    _validate_properties(vertices, PACKED_NAMES, "u4")
    if chunks is None or len(chunks) * CHUNK_ROWS < len(vertices):
        raise FormatError(f"has too few chunks for {len(vertices):,} Gaussians. {CORRUPT_FILE_ADVICE}")
    declares_sh = "sh" in header.elements and bool(header.elements["sh"].property_types)
    if declares_sh and (sh_table is None or len(sh_table) != len(vertices)):
        raise FormatError(f"its sh and vertex elements differ in length. {CORRUPT_FILE_ADVICE}")
    sh_count = 1 if sh_table is None else _count_sh_coefficients(sh_table, "u1")
    sh_rest_names = list_sh_rest_names(sh_count)

    mean_bounds = _read_chunk_bounds(chunks, ply_properties.MEAN_BOUND_NAMES)
    corners = mean_bounds.reshape(-1, 3)
    corners = corners[np.isfinite(corners).all(axis=1)]
    if len(corners):
        validate_position_precision(corners, select_offset(corners))
    scale_bounds = _read_chunk_bounds(chunks, ply_properties.SCALE_BOUND_NAMES)
    if "min_r" in _get_property_names(chunks):
        color_bounds = _read_chunk_bounds(chunks, ply_properties.COLOR_BOUND_NAMES)
    else:  # In older files, the range of a colour is [0, 1].
        color_bounds = np.full((len(chunks), 2, 3), [[0.0], [1.0]])

    def decode_block(rows: slice, output: RawGaussians) -> None:
        block = vertices[rows]
        chunk_indices = np.arange(rows.start, rows.stop) // CHUNK_ROWS
        mean_fractions = _unpack_fractions(block["packed_position"], ply_properties.VECTOR_BIT_WIDTHS)
        _interpolate_bounds(mean_bounds, chunk_indices, mean_fractions, output.means)
        scale_fractions = _unpack_fractions(block["packed_scale"], ply_properties.VECTOR_BIT_WIDTHS)
        _interpolate_bounds(scale_bounds, chunk_indices, scale_fractions, output.log_scales)

        *rgb_fractions, opacities = _unpack_fractions(block["packed_color"], ply_properties.COLOR_BIT_WIDTHS)
        _interpolate_bounds(color_bounds, chunk_indices, rgb_fractions, output.sh[:, 0])
        output.sh[:, 0] = (output.sh[:, 0] - 0.5) / SH_C0
        output.opacity_logits[:] = compute_logits(opacities)

        packed_rotations = block["packed_rotation"]
        rotation_fractions = np.column_stack(_unpack_fractions(packed_rotations, ply_properties.ROTATION_BIT_WIDTHS))
        omitted_indices = packed_rotations >> ply_properties.OMITTED_INDEX_SHIFT
        output.quats[:] = decode_smallest_three((rotation_fractions - 0.5) * np.sqrt(2), omitted_indices)

        if sh_table is not None and sh_rest_names:
            _copy_sh_rest(_SH_VALUE_BY_BYTE.take(_get_columns(sh_table[rows], sh_rest_names)), output.sh)

    return decode_splats(len(vertices), sh_count, decode_block)


def _read_chunk_bounds(chunks: np.ndarray, names: list[str]) -> np.ndarray:
    """Return the (chunks, 2, 3) minimum and maximum of one attribute."""
    _validate_properties(chunks, names, "f")
    return _get_columns(chunks, names).reshape(-1, 2, 3)


def _unpack_fractions(packed: np.ndarray, bit_widths: tuple[int, ...]) -> list[np.ndarray]:
    """Return each bit field of (N,) packed values, from the highest to the lowest, scaled to [0, 1]."""
    words = packed.astype(np.uint32)  # Contiguous, and in native byte order.
    fractions = []
    shift = sum(bit_widths)
    for bit_width in bit_widths:
        shift -= bit_width
        max_value = 2**bit_width - 1
        fractions.append(((words >> shift) & max_value) / max_value)
    return fractions


def _interpolate_bounds(
    bounds: np.ndarray, chunk_indices: np.ndarray, fractions: list[np.ndarray], output: np.ndarray
) -> None:
    """Write to the (N, 3) `output` the values at `fractions` of the range of each Gaussian's chunk."""
    for axis, axis_fractions in enumerate(fractions):
        minimum = bounds[:, 0, axis][chunk_indices]
        maximum = bounds[:, 1, axis][chunk_indices]
        output[:, axis] = minimum + axis_fractions * (maximum - minimum)


def _copy_sh_rest(sh_rest: np.ndarray, sh: np.ndarray) -> None:
    """Copy channel-major (N, 3 * (K - 1)) coefficients to (N, K, 3). Three copies are faster than one transposition."""
    rest_count = sh.shape[1] - 1
    for channel in range(3):
        sh[:, 1:, channel] = sh_rest[:, channel * rest_count : (channel + 1) * rest_count]


def _count_sh_coefficients(table: np.ndarray, type_prefix: str) -> int:
    """Validate a table's f_rest properties, and return the number of coefficients per channel."""
    property_count = sum(name.startswith("f_rest_") for name in _get_property_names(table))
    sh_count = property_count // 3 + 1
    if property_count % 3 != 0 or sh_count not in SH_COUNTS:
        raise FormatError(f"has {property_count} f_rest properties; expected 0, 9, 24 or 45. {SH_DEGREE_ADVICE}")
    _validate_properties(table, list_sh_rest_names(sh_count), type_prefix)
    return sh_count


def _validate_properties(table: np.ndarray, names: list[str], type_prefix: str | tuple[str, ...]) -> None:
    """Check that the properties exist, with NumPy type codes that start with `type_prefix`, such as "f" or "u4"."""
    missing_names = [name for name in names if name not in _get_property_names(table)]
    if missing_names:
        raise FormatError(f"lacks the PLY properties {', '.join(missing_names[:8])}. {STANDARD_EXPORT_ADVICE}")
    for name in names:
        dtype = table.dtype[name]
        if not f"{dtype.kind}{dtype.itemsize}".startswith(type_prefix):
            raise FormatError(f"its property {name} is {dtype.name}, an unsupported type. {STANDARD_EXPORT_ADVICE}")


def _get_property_names(table: np.ndarray) -> tuple[str, ...]:
    return table.dtype.names or ()


def _get_columns(table: np.ndarray, names: list[str]) -> np.ndarray:
    """Return a (rows, len(names)) array, which is a view if the properties have one type and a constant stride."""
    return structured_to_unstructured(table[names])
