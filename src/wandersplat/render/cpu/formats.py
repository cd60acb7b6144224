"""The layouts of the arrays that the CPU kernels pass to each other.

| Array | Shape | Content |
|---|---|---|
| `tiles` | (tile rows, tile columns, TILE_STATE_SIZE) float32 | The blending state of each tile |
| `active_masks` | (tile rows, tile columns) int64 | One bit per pixel, row-major: set until the pixel is opaque |
| `active_sat` | (tile rows + 1, tile columns + 1) int32 | The summed-area table of tiles with an active pixel |
| `records` | (N, RECORD_SIZE) float32 | The projected Gaussians of one depth slab |
"""

TILE_SIZE = 8  # Pixels per side. The 64 pixels of a tile are blended as SIMD vectors.
TILE_PIXELS = TILE_SIZE * TILE_SIZE

# A tile's state is five planes of TILE_PIXELS values, which start at these offsets. All but the first are sums
# that are weighted by alpha times transmittance.
TRANSMITTANCE_PLANE = 0
RED_PLANE = TILE_PIXELS
GREEN_PLANE = 2 * TILE_PIXELS
BLUE_PLANE = 3 * TILE_PIXELS
DEPTH_PLANE = 4 * TILE_PIXELS
TILE_STATE_SIZE = 5 * TILE_PIXELS

# The fields of a record: a `Conic`, the opacity, a `Box`, the depth in metres, and the mean in the scene's frame.
CENTER_X = 0
CENTER_Y = 1
SCALE_X = 2
SCALE_Y = 3
SHEAR = 4
LOG2_OPACITY = 5
BOX_LEFT = 6
BOX_TOP = 7
BOX_RIGHT = 8
BOX_BOTTOM = 9
DEPTH = 10
MEAN_X = 11
MEAN_Y = 12
MEAN_Z = 13
RECORD_SIZE = 14
# Three channels replace the mean once the record is shaded: its RGB or, for a surface, its part and the gradient of its
# inverse depth. The depth of a surface is then the inverse depth at the pixel (0, 0).
CHANNELS = MEAN_X
