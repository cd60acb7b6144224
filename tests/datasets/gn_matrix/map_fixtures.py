"""InteriorGS scenes and splits written from GN0's formulas, independently of the package's writer."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from wandersplat import Splats
from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.navmesh import Body
from wandersplat.splats import SH_C0
from wandersplat.splats.ply_writer import write_compressed_ply

SCENE_ID = "0007_1"
MIN_M = (1.0, -9.0)
LOWER_M = (0.5, -8.0)
CAMERA_HEIGHT_M = 1.3


@dataclass(frozen=True)
class MapLayout:
    """An off-centre map that is not square, and whose `lower` differs from its `min`."""

    width_px: int = 200
    height_px: int = 140
    scale_m: float = 0.05
    pixel_size_m: tuple[float, float] = (0.05, 0.05)

    @property
    def upper_m(self):
        return LOWER_M[0] + self.width_px * self.pixel_size_m[0], LOWER_M[1] + self.height_px * self.pixel_size_m[1]

    @property
    def max_m(self):
        return MIN_M[0] + self.width_px * self.scale_m, MIN_M[1] + self.height_px * self.scale_m

    def to_world(self, pixel):
        column, row = pixel
        x_m = -(LOWER_M[0] + (column + 0.5) * self.pixel_size_m[0])
        y_m = (row + 0.5) * self.pixel_size_m[1] - self.upper_m[1]
        return x_m, y_m

    def to_pixel(self, position_m):
        column = round((-position_m[0] - LOWER_M[0]) / self.pixel_size_m[0] - 0.5)
        row = round((position_m[1] + self.upper_m[1]) / self.pixel_size_m[1] - 0.5)
        return min(max(column, 0), self.width_px - 1), min(max(row, 0), self.height_px - 1)

    def to_splat_frame(self, pixel):
        column, row = pixel
        return self.max_m[0] - column * self.scale_m, MIN_M[1] + row * self.scale_m, CAMERA_HEIGHT_M


SQUARE_LAYOUT = MapLayout()
RECTANGULAR_LAYOUT = MapLayout(pixel_size_m=(0.0531, 0.0477))
MARKER_PIXEL = (100, 50)


def create_two_room_image():
    """200 x 140 pixels: a wall at column 60 with a door at rows 100 to 129, and a sealed room around (175, 17)."""
    image = np.pad(np.full((136, 196), 255, np.uint8), 2, constant_values=127)
    image[:100, 60] = 0
    image[130:, 60] = 0
    image[5:30, 160:190] = 0
    image[7:28, 162:188] = 255
    return image


def create_random_image(rng, width_px, height_px):
    """Random boxes and isolated pixels inside a closed border. They leave gaps of every width."""
    image = np.pad(np.full((height_px - 2, width_px - 2), 255, np.uint8), 1)
    for max_size_px in (30, 30, 12, 12, 1, 1, 1):
        column, row = rng.integers((width_px, height_px))
        box_width_px, box_height_px = rng.integers(1, max_size_px + 1, 2)
        image[row : row + box_height_px, column : column + box_width_px] = 0
    return image


def write_marker_splats(path, position_m):
    """Write one small red Gaussian."""
    red_sh = (np.array([[[1.0, 0, 0]]]) - 0.5) / SH_C0
    write_compressed_ply(path, Splats([position_m], [(1, 0, 0, 0)], [(0.03,) * 3], [1], red_sh))


def write_scene_files(scenes_directory, image=None, layout=SQUARE_LAYOUT):
    directory = scenes_directory / SCENE_ID
    directory.mkdir(exist_ok=True)
    Image.fromarray(create_two_room_image() if image is None else image).save(directory / "occupancy.png")
    metadata = {
        "scale": layout.scale_m,
        "min": [*MIN_M, 0],
        "max": [*layout.max_m, 2],
        "lower": [*LOWER_M, 0],
        "upper": [*layout.upper_m, 2],
    }
    (directory / "occupancy.json").write_text(json.dumps(metadata))
    write_marker_splats(directory / "3dgs_compressed.ply", layout.to_splat_frame(MARKER_PIXEL))
    return directory


def create_scene(scenes_directory, image=None, layout=SQUARE_LAYOUT):
    return load_scene(write_scene_files(scenes_directory, image, layout), Body())


def create_row(start_m, goal_m, heading_deg=0.0, *, scene_id=SCENE_ID, trajectory_id=42):
    """A split row with an empty path."""
    return {
        "scene": scene_id,
        "trajectory_id": trajectory_id,
        "instruction": "short",
        "grounded_instruction": "long",
        "start_facing_heading_degrees": float(heading_deg),
        "start_world_x": start_m[0],
        "start_world_y": start_m[1],
        "goal_world_x": goal_m[0],
        "goal_world_y": goal_m[1],
        **{f"path_raster_{frame}_{axis}": [] for frame in ("world", "pixel") for axis in "xy"},
    }


def create_path_row(pixels, heading_deg=0.0, layout=SQUARE_LAYOUT):
    """A split row whose start, path and goal are pixel centres."""
    points_m = [layout.to_world(pixel) for pixel in pixels]
    row = create_row(points_m[0], points_m[-1], heading_deg)
    for axis_index, axis in enumerate("xy"):
        row[f"path_raster_world_{axis}"] = [point_m[axis_index] for point_m in points_m]
        row[f"path_raster_pixel_{axis}"] = [pixel[axis_index] for pixel in pixels]
    return row


def write_split_file(directory, rows):
    path = directory / "split.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path
