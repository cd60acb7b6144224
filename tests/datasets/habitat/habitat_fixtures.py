"""Writers of Habitat's files. All coordinates here are in Habitat's frame, with +Y up."""

import gzip
import json
import math
import struct

import numpy as np

from wandersplat.splats import SH_C0, Splats, save_ply

SCENE_REFERENCE = "gs_scenes/val/room/room.gs.ply"


def create_rectangle(min_x, max_x, min_z, max_z, y=0.0):
    return [(min_x, y, min_z), (min_x, y, max_z), (max_x, y, max_z), (max_x, y, min_z)]


# An 8 x 8 m room. A wall at x from 3.9 to 4.1 leaves a gap for z from -8 to -6.
ROOM = [create_rectangle(0, 3.9, -8, 0), create_rectangle(3.9, 4.1, -8, -6), create_rectangle(4.1, 8, -8, 0)]


def encode_tile(polygons, radius_m=0.1, flags=1):
    vertices = polygon_records = detail_meshes = triangles = b""
    for polygon in polygons:
        count = len(polygon)
        indices = [len(vertices) // 12 + index for index in range(count)] + [0] * (6 - count)
        polygon_records += struct.pack("<I6H6HHBB", 0, *indices, *[0] * 6, flags, count, 0)
        detail_meshes += struct.pack("<IIBBxx", 0, len(triangles) // 4, 0, count - 2)
        triangles += b"".join(bytes([0, index, index + 1, 0]) for index in range(1, count - 1))
        vertices += np.array(polygon, "<f4").tobytes()
    counts = (len(polygons), len(vertices) // 12, 0, len(polygons), 0, len(triangles) // 4, 0, 0, 0)
    header = struct.pack("<4s5i9i10f", b"VAND", 7, 0, 0, 0, 0, *counts, 1.5, radius_m, 0.2, *[0] * 7)
    tile = header + vertices + polygon_records + detail_meshes + triangles
    return struct.pack("<Ii", 1, len(tile)) + tile


def encode_navmesh(*tiles):
    return struct.pack("<4sii28x56x", b"TESM", 2, len(tiles)) + b"".join(tiles)


def create_episode(start=(2, 0, -1), goal=(6, 0, -1), yaw_deg=0, id=0, **fields):
    half_yaw_rad = math.radians(yaw_deg) / 2
    return {
        "episode_id": str(id),
        "scene_id": SCENE_REFERENCE,
        "start_position": list(start),
        "start_rotation": [0, math.sin(half_yaw_rad), 0, math.cos(half_yaw_rad)],
        "goals": [{"position": list(goal), "radius": 0.2}],
        **fields,
    }


def create_object_fields(viewpoints_by_category):
    goals = {
        f"room.gs.ply_{category}": [
            {
                "position": viewpoint,
                "object_category": category,
                "view_points": [{"agent_state": {"position": viewpoint}}],
            }
            for viewpoint in viewpoints
        ]
        for category, viewpoints in viewpoints_by_category.items()
    }
    return {"goals_by_category": goals, "category_to_task_category_id": {"bench": 0, "chair": 7, "plant": 3}}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(content).encode()))
    return path


def write_dataset(directory, episodes, task="pointnav", polygons=ROOM, **file_fields):
    """Write one scene and a split, and return the split's directory.

    From (2, 0, -1), facing -Z, a red Gaussian is 4 m ahead and 2 m to the right at camera height. A green one is
    straight ahead and 30 degrees below the horizon, 2 m from the camera.
    """
    scene_directory = directory / "gs_scenes/val/room"
    scene_directory.mkdir(parents=True, exist_ok=True)
    (scene_directory / "room.navmesh").write_bytes(encode_navmesh(encode_tile(polygons)))
    means = np.array([[4, 1.25, -5], [2, 0.25, -1 - math.sqrt(3)]])
    colors = (np.array([[[1.0, 0, 0]], [[0, 1.0, 0]]]) - 0.5) / SH_C0
    splats = Splats(means, np.tile([1.0, 0, 0, 0], (2, 1)), np.full((2, 3), 0.15), np.full(2, 0.99), colors)
    save_ply(scene_directory / "room.gs.ply", splats)
    split_directory = directory / "gs_scenes/episodes" / task / "val"
    if task == "vln":
        write_json(split_directory / "val.json.gz", {"episodes": episodes, **file_fields})
    else:
        write_json(split_directory / "val.json.gz", {"episodes": []})
        write_json(split_directory / "content/room.json.gz", {"episodes": episodes, **file_fields})
    return split_directory
