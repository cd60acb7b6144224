"""Loading of an InteriorGS scene directory."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.gn_matrix.map_frame import open_occupancy_image, read_map_frame
from wandersplat.datasets.scene import Scene
from wandersplat.datasets.scene_paths import find_labels_file
from wandersplat.splats import Splats, load_splats
from wandersplat.splats.gaussians import ZERO_OFFSET
from wandersplat.splats.offsets import set_offset
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.navmesh import Body


def get_interiorgs_files(directory: Path) -> dict[str, Path]:
    """Return the files that identify a scene, by role. A decompressed PLY takes precedence over the compressed one."""
    decompressed_path = directory / "3dgs_decompressed.ply"
    return {
        "splats": decompressed_path if decompressed_path.exists() else directory / "3dgs_compressed.ply",
        "occupancy": directory / "occupancy.png",
        "occupancy_frame": directory / "occupancy.json",
    }


def load_scene(directory: Path, body: Body, include_splats: bool = True) -> Scene:
    """Load an InteriorGS scene in the world frame of its episodes.

    Args:
        directory: The scene directory, whose name is the scene id.
        body: The robot's body. Only its radius applies, at one pixel per 0.05 m.
        include_splats: Whether to read the Gaussians. Without them, the scene renders as the background colour.

    Raises:
        InputError: If a file is missing or invalid, or the map has no walkable pixel.
    """
    from wandersplat.navmesh.grid import validate_grid_size
    from wandersplat.navmesh.occupancy_map import OccupancyMap

    frame = read_map_frame(directory)
    image = open_occupancy_image(directory)
    files = get_interiorgs_files(directory)
    try:
        validate_grid_size("The image", image.height, image.width, frame.cell_m)
        occupancy_map = OccupancyMap(
            np.asarray(image.convert("L")),
            cell_m=frame.cell_m,
            corner_m=tuple(frame.corner_m),
            radius_m=body.radius_m,
            pixel_size_m=tuple(frame.pixel_size_m),
        )
    except (OSError, SyntaxError, InputError) as error:  # Pillow raises the first two for a corrupt PNG.
        raise InputError(f"{files['occupancy']}: {error}") from None
    splats = set_offset(load_splats(files["splats"]), ZERO_OFFSET) if include_splats else Splats.empty()
    ground = occupancy_map.ground
    labels_path = find_labels_file(directory)
    return Scene(directory.name, splats, frame.world_to_splats, ground, occupancy_map, labels_path=labels_path)
