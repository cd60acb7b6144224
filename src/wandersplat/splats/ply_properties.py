"""The property names and bit fields of the two PLY layouts, which the reader and the writer share.

INRIA's layout has one float property per raw parameter. SuperSplat's compressed layout packs a Gaussian into four
uint32 properties, whose bit fields interpolate between the bounds of its chunk.
"""

MEAN_NAMES = ["x", "y", "z"]
SH_DC_NAMES = ["f_dc_0", "f_dc_1", "f_dc_2"]
SCALE_NAMES = ["scale_0", "scale_1", "scale_2"]
QUAT_NAMES = ["rot_0", "rot_1", "rot_2", "rot_3"]

PACKED_NAMES = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
CHUNK_ROWS = 256
MEAN_BOUND_NAMES = ["min_x", "min_y", "min_z", "max_x", "max_y", "max_z"]
SCALE_BOUND_NAMES = ["min_scale_x", "min_scale_y", "min_scale_z", "max_scale_x", "max_scale_y", "max_scale_z"]
COLOR_BOUND_NAMES = ["min_r", "min_g", "min_b", "max_r", "max_g", "max_b"]

# The widths of the bit fields of each packed property, from the highest field to the one that ends at bit 0.
VECTOR_BIT_WIDTHS = (11, 10, 11)
COLOR_BIT_WIDTHS = (8, 8, 8, 8)
ROTATION_BIT_WIDTHS = (10, 10, 10)
OMITTED_INDEX_SHIFT = 30  # The top two bits of a rotation give the index of its omitted component.


def list_sh_rest_names(sh_count: int) -> list[str]:
    """Return the properties of the coefficients above degree 0: all those of red, then of green, then of blue."""
    return [f"f_rest_{index}" for index in range(3 * (sh_count - 1))]
