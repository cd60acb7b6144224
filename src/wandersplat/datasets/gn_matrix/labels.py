"""Loading of an InteriorGS `labels.json`."""

import json
from pathlib import Path

import numpy as np

from wandersplat.datasets.scene import Landmark
from wandersplat.utils.file_formats import FormatError, open_data_file

MAX_COORDINATE = 1e9


def load_labels(path: Path, world_to_splats: np.ndarray, scale: float = 1.0) -> list[Landmark]:
    """Load the objects that have both a label and a bounding box.

    Args:
        path: The file. Its box corners are in the axes and units of the splat file.
        world_to_splats: The scene's (4, 4) transform.
        scale: Metres per unit of the splat file.

    Returns:
        The objects, with corners in the world frame.

    Raises:
        InputError: If the file is missing or is not a list of labelled boxes.
    """
    splats_to_world = np.linalg.inv(world_to_splats[:3, :3])
    landmarks = []
    with open_data_file(path) as data:
        try:
            for index, entry in enumerate(json.loads(bytes(data))):
                box = entry.get("bounding_box")
                if not box:
                    continue
                label = " ".join((entry.get("label") or "").split())
                if not label:
                    continue
                corners = np.array([[corner[axis] for axis in "xyz"] for corner in box], float).reshape(8, 3)
                if not (np.abs(corners) < MAX_COORDINATE).all():
                    raise ValueError(f"the box of entry {index + 1} is not finite")
                corners_m = (scale * corners - world_to_splats[:3, 3]) @ splats_to_world.T
                landmarks.append(Landmark(str(entry.get("ins_id", index)), label, corners_m))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise FormatError(
                f"is not a list of labels ({str(error)[:100]}). Each entry requires a `label` and a `bounding_box` "
                "of eight {x, y, z} corners."
            ) from None
    return landmarks
