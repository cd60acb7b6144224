"""Reading of Gaussians from `ParticleField3DGaussianSplat` prims, and from fields of Gaussian surfels."""

import numpy as np

from wandersplat.splats.activated_arrays import convert_linear_colors, decode_activated_arrays
from wandersplat.splats.activation import (
    SH_DEGREE_ADVICE,
    STANDARD_EXPORT_ADVICE,
    validate_decompressed_size,
    validate_gaussian_count,
)
from wandersplat.splats.composition import concatenate_splats
from wandersplat.splats.gaussians import SH_COUNTS, Splats
from wandersplat.splats.transforms import transform_splats
from wandersplat.splats.usd.stage import Prim
from wandersplat.splats.usd.text_parser import NumericArray
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

_GAUSSIAN_TYPE = "ParticleField3DGaussianSplat"
_SH_NAME = "radiance:sphericalHarmonicsCoefficients"
_SH_DEGREE_NAME = "radiance:sphericalHarmonicsDegree"
_DEFAULT_SH_DEGREE = 3  # The schema's fallback.


def is_particle_field(prim: Prim) -> bool:
    """Return whether `prim` has the type `ParticleField` or a type derived from it."""
    return prim.type.startswith("ParticleField")


def read_particle_fields(prims: list[Prim]) -> Splats:
    """Decode the visible particle fields among the prims of a stage, in the stage's frame and in metres.

    Raises:
        FormatError: If a field is inconsistent, animated or not Gaussian, or if no field has a particle.
    """
    fields = [prim for prim in prims if is_particle_field(prim) and _is_visible(prim)]
    parts = []
    total_count = 0
    for field in fields:
        means = _read_array(field, "positions", width=3)
        if means is None:
            continue
        total_count += len(means)
        validate_gaussian_count(total_count)
        # References can multiply a small file.
        validate_decompressed_size(32 * total_count, max(layer.source.size_bytes for layer, _ in field.opinions))
        splats = _read_field(field, means)
        parts.append(transform_splats(splats, _compute_unit_transform(field) @ field.compute_stage_transform()))
    if not parts:
        raise FormatError("has no visible ParticleField with positions. Export the scene again.")
    return concatenate_splats(parts)


def _list_ancestry(prim: Prim) -> list[Prim]:
    """Return `prim` and its ancestors, up to the pseudo-root."""
    return [prim, *_list_ancestry(prim.parent)] if prim.parent else [prim]


def _is_visible(prim: Prim) -> bool:
    return all(ancestor.get("visibility") != "invisible" for ancestor in _list_ancestry(prim))


def _compute_unit_transform(prim: Prim) -> np.ndarray:
    """Return the (4, 4) scale from the stage's unit to metres. A stage that declares no unit is taken as metric."""
    meters_per_unit = _list_ancestry(prim)[-1].opinions[0].spec.metadata.get("metersPerUnit", 1.0)
    if not isinstance(meters_per_unit, float) or not meters_per_unit > 0:
        raise FormatError(f"its metersPerUnit is not a positive number. {CORRUPT_FILE_ADVICE}")
    return np.diag([meters_per_unit] * 3 + [1.0])


def _read_field(field: Prim, means: np.ndarray) -> Splats:
    is_surfel = field.has_schema("ParticleFieldKernelGaussianSurfletAPI")
    if not (field.type == _GAUSSIAN_TYPE or is_surfel or field.has_schema("ParticleFieldKernelGaussianEllipsoidAPI")):
        raise FormatError(f"{field.path} is a ParticleField without a Gaussian kernel. {STANDARD_EXPORT_ADVICE}")
    count = len(means)

    def read_attribute(name: str, width: int, row_count: int, default: np.ndarray) -> np.ndarray:
        """As the schema specifies, surplus values are ignored, and an absent attribute has a default."""
        values = _read_array(field, name, width)
        if values is None:
            return np.broadcast_to(default, (row_count, *default.shape))
        if len(values) < row_count:
            raise FormatError(
                f"{field.path}.{name} has {len(values):,} values; expected {row_count:,}. {CORRUPT_FILE_ADVICE}"
            )
        return values[:row_count]

    degree = field.get(_SH_DEGREE_NAME, _DEFAULT_SH_DEGREE)
    if degree not in range(len(SH_COUNTS)):
        raise FormatError(f"{field.path} has SH degree {str(degree)[:20]}. {SH_DEGREE_ADVICE}")
    sh_count = SH_COUNTS[int(degree)]
    scales = read_attribute("scales", 3, count, np.ones(3))
    splats = decode_activated_arrays(
        means=means,
        quats=read_attribute("orientations", 4, count, np.array([1.0, 0, 0, 0])),
        scales=scales[:, :2] if is_surfel else scales,
        opacities=read_attribute("opacities", 1, count, np.array(1.0)),
        sh_arrays=[read_attribute(_SH_NAME, 3, count * sh_count, np.zeros(3)).reshape(count, sh_count, 3)],
    )
    color_spaces = (prim.get("colorSpace:name") for prim in _list_ancestry(field))
    is_linear = str(next(filter(None, color_spaces), "")).startswith("lin_")
    return convert_linear_colors(splats) if is_linear else splats


def _read_array(field: Prim, name: str, width: int) -> np.ndarray | None:
    """Return an attribute or else its half-precision variant, or None if both are absent or empty."""
    value = field.get(name) or field.get(f"{name}h")
    if not value:
        return None
    if not isinstance(value, NumericArray):
        raise FormatError(f"{field.path}.{name} is not an array of numbers. {CORRUPT_FILE_ADVICE}")
    return value.parse(f"{field.path}.{name}", np.float32, width)
