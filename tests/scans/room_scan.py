"""A small scan of two rooms, for the tests of map editing."""

import shutil
from dataclasses import replace

import numpy as np
from scans.scan_fixtures import concatenate_splats, sample_plane

import wandersplat as ws
from wandersplat.splats.ply_writer import save_ply


def create_room_scan(path):
    """Write and load a walled Z-up floor of 8 x 5 m, with a wall at x = 5 whose doorway spans y = 3.5 to 4.5."""
    rng = np.random.default_rng(0)
    walls = [(0, 0, 8, 0), (0, 5, 8, 5), (0, 0, 0, 5), (8, 0, 8, 5), (5, 0, 5, 3.5), (5, 4.5, 5, 5)]
    planes = [sample_plane(rng, (x0, y0, 0), (x1 - x0, y1 - y0, 0), (0, 0, 2), 300) for x0, y0, x1, y1 in walls]
    floor = sample_plane(rng, (0, 0, 0), (8, 0, 0), (0, 5, 0), 600)
    save_ply(path, concatenate_splats(floor, *planes))
    return ws.load_scene(path, up="+z", level=False)


def copy_scan(scene, directory):
    """Copy the file of a loaded scan, and return the scene of the copy without loading it again."""
    path = directory / scene.origin.path.name
    shutil.copy(scene.origin.path, path)
    return scene.attach_origin(replace(scene.origin, path=path, files={"scene": path}))
