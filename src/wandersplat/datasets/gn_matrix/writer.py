"""Export of generated scenes as InteriorGS directories, and of episodes as GN-Matrix splits."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from wandersplat.datasets.generated import GeneratedScene
from wandersplat.datasets.gn_matrix.labels import load_labels
from wandersplat.datasets.gn_matrix.rows import create_split_rows
from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.datasets.instructions import InstructionGenerator
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.navmesh import Body
from wandersplat.splats.ply_writer import write_compressed_ply
from wandersplat.utils.storage import atomic_path

CELL_M = 0.05
# The padding differs on each side, so that a mirrored map is detectable.
LOWER_PADDING_M = (0.4, 0.9)
UPPER_PADDING_M = (1.3, 0.2)
FREE_VALUE = 255
UNKNOWN_VALUE = 127
OCCUPIED_VALUE = 0
FLOOR_TOLERANCE_M = 0.03
MIN_OBSTACLE_HEIGHT_M = 0.1
CLEARANCE_HEIGHT_M = 1.5


def write_scene(directory: Path, generated_scene: GeneratedScene) -> None:
    """Write the occupancy map, labels and compressed Gaussians of a generated scene.

    Args:
        directory: The scene directory, which is created if necessary. Its name is the scene id.
        generated_scene: A scene with a level floor at z = 0.
    """
    vertices_xy_m = generated_scene.vertices_m[:, :2]
    min_m = vertices_xy_m.min(axis=0) - LOWER_PADDING_M
    size_px = np.ceil((vertices_xy_m.max(axis=0) + UPPER_PADDING_M - min_m) / CELL_M).astype(int)
    max_m = min_m + size_px * CELL_M
    lower_m = [*min_m.tolist(), 0.0]
    upper_m = [*max_m.tolist(), CLEARANCE_HEIGHT_M]
    metadata = {
        "scale": CELL_M,
        "center": np.mean([lower_m, upper_m], axis=0).tolist(),
        "min": lower_m,
        "max": upper_m,
        "lower": lower_m,
        "upper": upper_m,
    }
    labels = [
        {
            "ins_id": str(instance_id),
            "label": scene_object.label,
            "bounding_box": [dict(zip("xyz", corner, strict=True)) for corner in scene_object.corners_m.tolist()],
        }
        for instance_id, scene_object in enumerate(generated_scene.objects, 1)
    ]
    image = _render_occupancy(generated_scene, size_px, top_left_m=(max_m[0], min_m[1]))

    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / "occupancy.png")
    (directory / "occupancy.json").write_text(json.dumps(metadata), encoding="utf-8")
    (directory / "labels.json").write_text(json.dumps(labels), encoding="utf-8")
    write_compressed_ply(directory / "3dgs_compressed.ply", generated_scene.splats)


def sample_rows(
    directory: Path,
    *,
    count: int,
    seed: int = 0,
    length_m: tuple[float, float] = (4.0, 30.0),
    min_detour: float = 1.0,
    body: Body = Body(),  # noqa: B008 (frozen)
) -> list[dict[str, Any]]:
    """Sample episodes in an InteriorGS scene, as rows for `write_split`.

    Args:
        directory: The scene directory. If it has a `labels.json`, instructions refer to its objects.
        count: Number of episodes.
        seed: Seed of the sampler.
        length_m: Minimum and maximum geodesic distance from start to goal.
        min_detour: Minimum ratio of the geodesic distance to the Euclidean distance.
        body: The robot's body, whose radius defines the walkable pixels.

    Raises:
        InputError: If the scene is invalid, or has too few episodes that meet the constraints.
    """
    scene = load_scene(directory, body, include_splats=False)
    labels_path = directory / "labels.json"
    landmarks = load_labels(labels_path, scene.world_to_splats) if labels_path.exists() else []
    episodes = sample_episodes(scene, count=count, seed=seed, length_m=length_m, min_detour=min_detour)
    instruction_generator = InstructionGenerator(scene.ground, landmarks, body_radius_m=body.radius_m)
    return create_split_rows(directory, scene, episodes, instruction_generator)


def write_split(path: Path, rows: Sequence[dict[str, Any]], *, split: str = "test_seen") -> None:
    """Write a GN-Matrix Parquet file atomically.

    Args:
        path: The output file.
        rows: Rows from `sample_rows`, of any number of scenes.
        split: Value of the `split` column.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pylist([{"split": split, **row} for row in rows])
    with atomic_path(path) as temporary_path:
        pq.write_table(table, temporary_path)


def _render_occupancy(
    generated_scene: GeneratedScene, size_px: np.ndarray, top_left_m: tuple[float, float]
) -> Image.Image:
    triangles_m = generated_scene.vertices_m[generated_scene.triangles]
    triangles_px = (triangles_m[..., :2] - top_left_m) / (-CELL_M, CELL_M) + 0.5
    heights_m = triangles_m[..., 2]
    is_floor = np.abs(heights_m).max(axis=1) < FLOOR_TOLERANCE_M
    is_obstacle = (heights_m.max(axis=1) > MIN_OBSTACLE_HEIGHT_M) & (heights_m.min(axis=1) < CLEARANCE_HEIGHT_M)

    image = Image.new("L", tuple(size_px.tolist()), UNKNOWN_VALUE)
    canvas = ImageDraw.Draw(image)
    for is_selected, value in ((is_floor, FREE_VALUE), (is_obstacle, OCCUPIED_VALUE)):
        for coordinates in np.floor(triangles_px[is_selected]).reshape(-1, 6).tolist():
            canvas.polygon(coordinates, value)
            canvas.line(coordinates + coordinates[:2], value)  # A vertical triangle has no area in the projection.
    return image
