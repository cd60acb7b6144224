"""A room on disk whose walls are known planes, and runs in it."""

import av
import numpy as np
from render.test_lenses import create_white_splats
from sim.scene_fixtures import ScriptedPolicy

import wandersplat as ws
from wandersplat.datasets import wanderland

ROOM_SIZE_M = np.array([6.0, 4.0, 3.0])
GAUSSIAN_SPACING_M = 0.1
SMALL_CAMERA = {"env.width": 48, "env.height": 32}


def write_room(directory):
    """Write and load a box from the origin to `ROOM_SIZE_M`, whose six faces have smoothly varying colours."""
    means_m = []
    scales_m = []
    for axis, side in np.ndindex(3, 2):
        coordinates_m = [np.arange(-0.1, size_m + 0.2, GAUSSIAN_SPACING_M) for size_m in ROOM_SIZE_M]
        coordinates_m[axis] = [side * ROOM_SIZE_M[axis]]
        means_m.append(np.stack(np.meshgrid(*coordinates_m), axis=-1).reshape(-1, 3))
        scales_m.append(np.tile(np.where(np.arange(3) == axis, 0.001, 0.07), (len(means_m[-1]), 1)))
    splats = create_white_splats(np.vstack(means_m), np.vstack(scales_m), 0.95)
    splats.sh[:, 0] = 1.5 * np.sin(2 * splats.means)
    vertices_m = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]) * ROOM_SIZE_M
    path = directory / "room/scene.usdz"
    wanderland.write_scene(path, splats, vertices_m, np.array([(0, 1, 2), (0, 2, 3)]))
    return ws.load_scene(path)


def create_episodes(scene, count):
    return [
        ws.Episode(
            id=index,
            scene_id=scene.id,
            start_m=np.array([1.5, 1.0 + 0.5 * index, 0]),
            start_heading_rad=0.9,
            goal_m=np.array([3.5, 1.2, 0]),
            goal_radius_m=0.5,
            instruction=f'Pass the "{{café}}" number {index % 2}.',
        )
        for index in range(count)
    ]


def run_policy(scene, path, reply, *, episode_count=1, overrides=None, **options):
    """Store a run of a policy that always gives `reply`."""
    return ws.evaluate(
        ScriptedPolicy(reply, holonomic=True),
        scenes=scene,
        episodes=create_episodes(scene, episode_count),
        output_directory=path,
        simulation={**SMALL_CAMERA, "env.start_heading": "dataset", **(overrides or {})},
        device="cpu",
        policy_tag="scripted",
        **options,
    )


def compute_face_distances(points_m):
    """Return the (N, 6) distances of world points from the planes of the room."""
    return np.abs(np.hstack([points_m, points_m - ROOM_SIZE_M]))


def unproject_depth(depth_m, camera_matrix, camera_to_world):
    """Return the (H * W, 3) world points of a pinhole camera's depth image."""
    rows, columns = np.indices(depth_m.shape).reshape(2, -1)
    rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(np.reshape(camera_matrix, (3, 3))).T
    return transform_points(camera_to_world, rays * depth_m.reshape(-1, 1))


def transform_points(matrix, points_m):
    matrix = np.reshape(matrix, (4, 4))
    return points_m @ matrix[:3, :3].T + matrix[:3, 3]


def read_video(path, pixel_format="rgb24"):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format=pixel_format) for frame in container.decode(video=0)])
