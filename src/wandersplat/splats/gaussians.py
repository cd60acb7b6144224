"""The arrays that describe a set of 3D Gaussians."""

from dataclasses import dataclass

import numpy as np

from wandersplat.utils.errors import InputError

SH_C0 = 0.28209479177387814  # The view-independent colour is 0.5 + SH_C0 * sh[:, 0].
SH_COUNTS = (1, 4, 9, 16)  # Spherical harmonics coefficients per channel, indexed by degree.
ARRAY_FIELDS = ("means", "quats", "scales", "opacities", "sh")

_SQUARED_NORM_TOLERANCE = 1e-5

type Offset = tuple[float, float, float]
ZERO_OFFSET: Offset = (0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Splats:
    """N Gaussians with activated parameters, in the frame and the order of their file.

    Each array-like is converted to a contiguous float32 array, without a copy if it already is one.

    Attributes:
        means: (N, 3) positions in metres, relative to `offset`.
        quats: (N, 4) orientations in wxyz order. They are normalised on construction.
        scales: (N, 3) standard deviations along the local axes, in metres.
        opacities: (N,) values in [0, 1].
        sh: (N, K, 3) spherical harmonics coefficients, with K = (degree + 1)² and a degree from 0 to 3.
        num_dropped: The number of Gaussians in the file that were omitted because a value was not finite.
        antialiased: Whether the scene was trained with opacity compensation for the screen-space filter, and so
            must be rendered with it.
        offset: The positions in the file are `means + offset`. It is zero unless the scene is too far from the
            origin for float32, as a georeferenced one is.

    Raises:
        InputError: If an array has the wrong type or shape, a scale is negative, or an opacity is outside [0, 1].
    """

    means: np.ndarray
    quats: np.ndarray
    scales: np.ndarray
    opacities: np.ndarray
    sh: np.ndarray
    num_dropped: int = 0
    antialiased: bool = False
    offset: Offset = ZERO_OFFSET

    def __post_init__(self) -> None:
        for name in ARRAY_FIELDS:
            try:
                array = np.asarray(getattr(self, name), dtype=np.float32, order="C")
            except (TypeError, ValueError) as error:
                raise InputError(f"Splats.{name} is not an array of numbers ({error}). Pass a NumPy array.") from None
            object.__setattr__(self, name, array)
        self._validate_shapes()
        if (self.scales < 0).any():
            raise InputError("Splats.scales has negative values. If they are logarithms, pass np.exp(scales).")
        if (self.opacities < 0).any() or (self.opacities > 1).any():
            raise InputError("Splats.opacities has values outside [0, 1]. If they are logits, apply the sigmoid.")
        object.__setattr__(self, "quats", _normalize_quats(self.quats))

    @classmethod
    def empty(cls) -> "Splats":
        """Return a scene with no Gaussians."""
        return cls(np.empty((0, 3)), np.empty((0, 4)), np.empty((0, 3)), np.empty(0), np.empty((0, 1, 3)))

    def __len__(self) -> int:
        return len(self.means)

    def _validate_shapes(self) -> None:
        if self.means.ndim != 2 or self.means.shape[1] != 3:
            raise InputError(f"Splats.means has shape {self.means.shape}. Pass (N, 3).")
        count = len(self)
        expected_shapes = {"quats": (count, 4), "scales": (count, 3), "opacities": (count,)}
        for name, expected_shape in expected_shapes.items():
            shape = getattr(self, name).shape
            if shape != expected_shape:
                raise InputError(f"Splats.{name} has shape {shape}. Pass {expected_shape}, to match means.")
        if self.sh.shape not in [(count, sh_count, 3) for sh_count in SH_COUNTS]:
            raise InputError(f"Splats.sh has shape {self.sh.shape}. Pass ({count}, K, 3), with K one of {SH_COUNTS}.")


def _normalize_quats(quats: np.ndarray) -> np.ndarray:
    """Return (N, 4) unit quaternions, or `quats` itself if none changes. Zero and non-finite rows are kept."""
    squared_norms = np.einsum("ij,ij->i", quats, quats)
    is_normalizable = (squared_norms > 0) & (squared_norms < np.inf)
    needs_normalization = is_normalizable & (np.abs(squared_norms - 1) > _SQUARED_NORM_TOLERANCE)
    if not needs_normalization.any():
        return quats
    return quats / np.sqrt(np.where(needs_normalization, squared_norms, 1))[:, None]
