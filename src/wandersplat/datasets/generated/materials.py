"""Surface materials and their procedural textures."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

type Color = tuple[float, float, float]  # Red, green and blue in [0, 1].

UNTILED_CELL_M = 1e3  # A cell side that exceeds every surface.


class Pattern(IntEnum):
    """A procedural texture."""

    CELLS = 0  # One random blend of the two colors per cell, such as a plank, tile or door.
    SPECKLE = 1  # One random blend per Gaussian.
    BOOKS = 2
    PAINTING = 3
    RUG = 4
    WINDOW_VIEW = 5  # Sky and trees.


class Material(NamedTuple):
    """The appearance and Gaussian density of a surface.

    Attributes:
        primary_color: First color of the pattern.
        secondary_color: Second color of the pattern.
        density: Gaussians per square metre, before all densities are scaled to the requested Gaussian count.
        pattern: Procedural texture.
        cell_size_m: Width and height of a plank, tile or door. No Gaussian crosses a cell boundary.
        row_shift: Offset between consecutive rows of cells, as a fraction of the cell width.
        seam_brightness: Color factor of the Gaussians on cell boundaries.
        emission: 1 for a light source, which ignores lighting; 0 for an illuminated surface.
    """

    primary_color: Color
    secondary_color: Color
    density: float
    pattern: Pattern
    cell_size_m: tuple[float, float]
    row_shift: float
    seam_brightness: float
    emission: float


def create_material(
    primary_hex: str,
    secondary_hex: str | None = None,
    *,
    density: float = 1300,
    pattern: Pattern = Pattern.CELLS,
    cell_size_m: tuple[float, float] = (UNTILED_CELL_M, UNTILED_CELL_M),
    row_shift: float = 0.0,
    seam_brightness: float = 1.0,
    emission: float = 0.0,
) -> Material:
    """Create a material from hexadecimal colors. The keyword arguments are attributes of `Material`.

    Args:
        primary_hex: Primary color, such as "c8a070".
        secondary_hex: Secondary color. None selects the primary color.
    """
    return Material(
        primary_color=_parse_hex_color(primary_hex),
        secondary_color=_parse_hex_color(secondary_hex or primary_hex),
        density=density,
        pattern=pattern,
        cell_size_m=cell_size_m,
        row_shift=row_shift,
        seam_brightness=seam_brightness,
        emission=emission,
    )


def create_speckled_material(dark_hex: str, light_hex: str, *, density: float) -> Material:
    """Create a material whose Gaussians each have a random blend of two hexadecimal colors."""
    return create_material(dark_hex, light_hex, density=density, pattern=Pattern.SPECKLE)


def _parse_hex_color(hex_color: str) -> Color:
    red, green, blue = bytes.fromhex(hex_color)
    return red / 255, green / 255, blue / 255


_BOOK_HEX_COLORS = ("a8322d", "27496d", "e3d5b8", "2f6b4f", "d99a2b", "33302e", "7a4a32", "5b8fa8")
_BOOK_COLORS = np.array([_parse_hex_color(hex_color) for hex_color in _BOOK_HEX_COLORS], np.float32)

_PAINTING_RIDGE_COUNT = 3
_PAINTING_SUN_COLOR = np.array([[0.9], [0.4], [0.2]])
_PAINTING_SUN_HEIGHT = 0.78  # Fractions of the height of the painting.
_PAINTING_SUN_RADIUS = 0.12

_RUG_BORDER_WIDTH_M = 0.34
_RUG_BORDER_STRIPE_M = (0.1, 0.22)  # Distances from the edge.
_RUG_DIAMOND_PERIOD_M = 0.6
_RUG_DIAMOND_WIDTH_M = 0.18

_HORIZON_BRIGHTNESS = 0.98


def compute_albedo(
    patterns: np.ndarray,
    colors: np.ndarray,
    uv_m: np.ndarray,
    surface_sizes_m: np.ndarray,
    cell_noise: np.ndarray,
    gaussian_noise: np.ndarray,
) -> np.ndarray:
    """Evaluate the procedural texture of each Gaussian.

    Args:
        patterns: (N,) `Pattern` values.
        colors: (2, 3, N) primary and secondary colors.
        uv_m: (2, N) positions, relative to the corner of the surface.
        surface_sizes_m: (2, N) width and height of the surface.
        cell_noise: (N,) random values in [0, 1), which are equal within a cell.
        gaussian_noise: (N,) independent random values in [0, 1).

    Returns:
        (3, N) RGB colors before lighting.
    """
    blend_weights = np.where(patterns == Pattern.SPECKLE, gaussian_noise, cell_noise)
    albedo = colors[0] + blend_weights * (colors[1] - colors[0])
    for pattern, compute_pattern_albedo in _TEXTURE_FUNCTIONS.items():
        indices = np.flatnonzero(patterns == pattern)
        if len(indices):
            albedo[:, indices] = compute_pattern_albedo(
                colors[..., indices], uv_m[:, indices], surface_sizes_m[:, indices], cell_noise[indices]
            )
    return albedo


def _compute_book_albedo(
    colors: np.ndarray, uv_m: np.ndarray, sizes_m: np.ndarray, cell_noise: np.ndarray
) -> np.ndarray:
    """Color each cell as the spine of one book."""
    color_indices = (cell_noise * len(_BOOK_COLORS)).astype(int)
    return _BOOK_COLORS[color_indices].T


def _compute_painting_albedo(
    colors: np.ndarray, uv_m: np.ndarray, sizes_m: np.ndarray, cell_noise: np.ndarray
) -> np.ndarray:
    """Color a landscape of sinusoidal ridges below a sun."""
    u, v = uv_m / sizes_m
    covering_ridge_counts = np.zeros(len(u), int)
    for ridge_index in range(_PAINTING_RIDGE_COUNT):
        mean_height = 0.66 - 0.18 * ridge_index
        frequency = 5 + 2 * ridge_index
        phases_rad = cell_noise * 40 * (ridge_index + 1)
        covering_ridge_counts += v < mean_height + 0.08 * np.sin(u * frequency + phases_rad)
    landscape = colors[0] + covering_ridge_counts / _PAINTING_RIDGE_COUNT * (colors[1] - colors[0])

    sun_offsets_u = (u - 0.2 - 0.6 * cell_noise) * sizes_m[0] / sizes_m[1]
    sun_distances = np.hypot(sun_offsets_u, v - _PAINTING_SUN_HEIGHT)
    is_sun = (covering_ridge_counts == 0) & (sun_distances < _PAINTING_SUN_RADIUS)
    return np.where(is_sun, _PAINTING_SUN_COLOR, landscape)


def _compute_rug_albedo(
    colors: np.ndarray, uv_m: np.ndarray, sizes_m: np.ndarray, cell_noise: np.ndarray
) -> np.ndarray:
    """Color concentric diamonds inside a striped border."""
    edge_distances_m = np.minimum(uv_m, sizes_m - uv_m).min(axis=0)
    is_on_stripe = (edge_distances_m > _RUG_BORDER_STRIPE_M[0]) & (edge_distances_m < _RUG_BORDER_STRIPE_M[1])
    center_l1_distances_m = np.abs(uv_m - sizes_m / 2).sum(axis=0)
    is_on_diamond = center_l1_distances_m % _RUG_DIAMOND_PERIOD_M < _RUG_DIAMOND_WIDTH_M
    is_secondary = np.where(edge_distances_m < _RUG_BORDER_WIDTH_M, is_on_stripe, is_on_diamond)
    return np.where(is_secondary, colors[1], colors[0])


def _compute_window_view_albedo(
    colors: np.ndarray, uv_m: np.ndarray, sizes_m: np.ndarray, cell_noise: np.ndarray
) -> np.ndarray:
    """Color a sky gradient above a tree line."""
    x_m = uv_m[0] + 50 * cell_noise  # Each window shows another part of the tree line.
    top_distances_m = sizes_m[1] - uv_m[1]
    sky = colors[0] + np.minimum(top_distances_m, 1) * (_HORIZON_BRIGHTNESS - colors[0])
    leaf_phases_rad = 17 * x_m + 3 * np.sin(11 * top_distances_m)
    leaves = colors[1] * (1 + 0.2 * np.sin(leaf_phases_rad) * np.sin(19 * top_distances_m))
    tree_line_m = 0.85 + 0.14 * np.sin(4 * x_m) + 0.06 * np.sin(13 * x_m)
    return np.where(top_distances_m > tree_line_m, leaves, sky)


_TEXTURE_FUNCTIONS = {
    Pattern.BOOKS: _compute_book_albedo,
    Pattern.PAINTING: _compute_painting_albedo,
    Pattern.RUG: _compute_rug_albedo,
    Pattern.WINDOW_VIEW: _compute_window_view_albedo,
}
