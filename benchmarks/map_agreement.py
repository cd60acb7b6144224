"""Measure how well a scan's walkable map agrees with rendered depth, whichever method built the map.

python benchmarks/map_agreement.py SCAN [--up=-y] [--copy DECIMATED_SCAN] [--sheets DIRECTORY]

A reference path passes through something visible if a camera that follows it sees at least 0.01 m² of opaque surface
in the inner half of the body's swept volume. A collision ends a straight walk, and has nothing in view if the camera
sees neither an obstacle nor a drop or the end of the floor within 0.15 m of the body.

A Gaussian has one depth, so a floor of large Gaussians appears raised in an oblique view. Every obstacle must therefore
also show in a second view, whose rays are parallel to the floor.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree

import wandersplat as ws
from wandersplat.datasets.sampling import load_quality_mask
from wandersplat.render import Camera, level_poses
from wandersplat.splats.gaussians import SH_C0
from wandersplat.utils.polylines import compute_arc_lengths_m

EYE_OFFSET_M = np.array([0.0, 0.0, 1.2])
PATH_CAMERA = Camera(width=48, height=48, focal_px=20.0)
COLLISION_CAMERA = Camera(width=80, height=80, focal_px=40.0)
PARALLEL_CAMERA = Camera(width=32, height=48, focal_px=40.0, orthographic=True)
FLOOR_CAMERA = Camera(width=24, height=24, focal_px=34.0)
SHEET_CAMERA = Camera(width=256, height=192, focal_px=128.0)
PITCH_DOWN_RAD = np.radians(30)
PATH_STEP_M = 0.1
STEPS_PER_VIEW = 10
STEPS_IN_VIEW = 15
MIN_OPACITY = 0.5
MIN_PATH_AREA_M2 = 0.01
MIN_OBSTACLE_AREA_M2 = 0.002
MIN_DROP_FRACTION = 0.1
HEIGHT_TOLERANCE_M = 0.1
COLLISION_TOLERANCE_M = 0.15
VIEW_DISTANCE_M = 0.7  # A collision is viewed from this far back along its walk.
MAX_WALK_M = 15.0
MAX_CONTROL_PATHS = 30
COMPARISON_POINTS_PER_M2 = 200
ROOM_CELL_M = 0.25
ROOM_TOLERANCE_M = 0.3
MIN_ROOM_AREA_M2 = 1.0
MAX_SHEET_ROWS = 30


def compute_poses(floor_m, headings_rad, pitch_down_rad):
    """Return (B, 4, 4) world-to-camera poses at eye level above (B, 3) floor positions."""
    pitch = np.eye(4)
    cos_pitch = np.cos(pitch_down_rad)
    sin_pitch = np.sin(pitch_down_rad)
    pitch[1:3, 1:3] = [[cos_pitch, -sin_pitch], [sin_pitch, cos_pitch]]
    return pitch @ level_poses(floor_m + EYE_OFFSET_M, np.asarray(headings_rad))


class SurfaceProbe:
    """Renders the surface points that a camera sees. The Gaussians are white, so that the colour is the opacity."""

    def __init__(self, scene):
        white_sh = np.full((len(scene.splats), 1, 3), 0.5 / SH_C0, np.float32)
        self._renderer = ws.Renderer(replace(scene.splats, sh=white_sh))
        self._splats_to_world = np.linalg.inv(scene.world_to_splats)

    def render_points(self, poses, camera):
        """Return (B, P, 3) world points and their (B, P) areas in m², which are 0 where no opaque surface shows."""
        frames = self._renderer.render(poses @ self._splats_to_world, camera)
        depth_m = frames.depth.cpu().numpy()
        is_surface = frames.rgb[..., 0].cpu().numpy() >= 255 * MIN_OPACITY
        # At a silhouette, the expected depth lies between two surfaces.
        for axis in (1, 2):
            before = np.roll(depth_m, 1, axis) - depth_m
            after = np.roll(depth_m, -1, axis) - depth_m
            is_surface &= (before * after >= 0) | (np.minimum(abs(before), abs(after)) < 0.15 * depth_m)
        rows, columns = np.indices(depth_m.shape[1:]) + 0.5
        rays = np.dstack([columns - camera.width / 2, rows - camera.height / 2, np.full_like(rows, camera.focal_px)])
        pixel_sizes_m = (np.ones_like(depth_m) if camera.orthographic else depth_m) / camera.focal_px
        camera_points_m = pixel_sizes_m[..., None] * rays
        camera_points_m[..., 2] = depth_m
        camera_points_m = camera_points_m.reshape(len(poses), -1, 3)
        points_m = (camera_points_m - poses[:, None, :3, 3]) @ poses[:, :3, :3]
        areas_m2 = is_surface * pixel_sizes_m**2
        return points_m, areas_m2.reshape(len(poses), -1)

    def render_parallel_points(self, start_m, end_m, heading_rad):
        """Return the (P, 3) points and (P,) areas that rays parallel to the floor between two positions hit."""
        slope_rad = np.arctan2(end_m[2] - start_m[2], max(np.hypot(*(end_m - start_m)[:2]), VIEW_DISTANCE_M))
        poses = compute_poses(start_m[None] - 0.4 * EYE_OFFSET_M, [heading_rad], -slope_rad)
        (points_m,), (areas_m2,) = self.render_points(poses, PARALLEL_CAMERA)
        return points_m, areas_m2


def follow_path(ground, path_m):
    """Return (S, 3) ground positions at intervals of at most `PATH_STEP_M`, and their (S,) headings."""
    arc_lengths_m = compute_arc_lengths_m(path_m)
    sample_lengths_m = np.linspace(0, arc_lengths_m[-1], int(arc_lengths_m[-1] / PATH_STEP_M) + 2)
    samples_m = np.column_stack([np.interp(sample_lengths_m, arc_lengths_m, values) for values in path_m.T])
    position_m, node = ground.snap_points(path_m[:1])
    for sample_m in samples_m:
        position_m, node, _ = ground.move_agents(position_m, node, (sample_m - position_m)[:, :2], slide=True)
        sample_m[2] = position_m[0, 2]
    indices = np.arange(len(samples_m))
    targets_m = samples_m[np.minimum(indices + STEPS_PER_VIEW, len(indices) - 1)]
    directions_m = targets_m - samples_m[np.minimum(indices, len(indices) - 2)]
    return samples_m, np.arctan2(directions_m[:, 1], directions_m[:, 0])


def select_swept_points(points_m, section_m, body):
    """Return the (P,) mask of the points in the inner half of the volume that a body sweeps along `section_m`."""
    distances_m, nearest = KDTree(section_m[:, :2]).query(points_m[:, :2])
    heights_m = points_m[:, 2] - section_m[nearest, 2]
    is_above_step = heights_m > body.climb_m + HEIGHT_TOLERANCE_M
    return (distances_m < body.radius_m / 2) & is_above_step & (heights_m < body.height_m)


def measure_obstacle_area_m2(points_m, areas_m2, stop_m, body):
    """Return the area of the points that, within the tolerances, could block a body at `stop_m`."""
    offsets_m = points_m - stop_m
    is_obstacle = np.hypot(*offsets_m[:, :2].T) < body.radius_m + COLLISION_TOLERANCE_M
    is_obstacle &= offsets_m[:, 2] > body.climb_m - HEIGHT_TOLERANCE_M
    is_obstacle &= offsets_m[:, 2] < body.height_m + HEIGHT_TOLERANCE_M
    return areas_m2[is_obstacle].sum()


def create_control_path(collision_row):
    """Return a path, in the format of `follow_path`, that continues a blocked walk through its obstacle."""
    _, pose, outline_m = collision_row
    heading_rad = np.arctan2(pose[2, 1], pose[2, 0])
    distances_m = np.arange(-VIEW_DISTANCE_M, 1.0, PATH_STEP_M)
    samples_m = outline_m.mean(axis=0) + np.outer(distances_m, [np.cos(heading_rad), np.sin(heading_rad), 0])
    return samples_m, np.full(len(samples_m), heading_rad)


def find_path_intersections(scene, probe, paths):
    """Return a (label, pose, points) row for the worst view of each path that passes through something visible."""
    rows = []
    for path_index, (samples_m, headings_rad) in enumerate(paths):
        view_indices = np.arange(0, len(samples_m) - 1, STEPS_PER_VIEW)
        poses = compute_poses(samples_m[view_indices], headings_rad[view_indices], PITCH_DOWN_RAD)
        max_area_m2 = MIN_PATH_AREA_M2
        worst_row = None
        for index, pose, points_m, areas_m2 in zip(
            view_indices, poses, *probe.render_points(poses, PATH_CAMERA), strict=True
        ):
            section_m = samples_m[index : index + STEPS_IN_VIEW]
            is_inside = select_swept_points(points_m, section_m, scene.body) & (areas_m2 > 0)
            area_m2 = areas_m2[is_inside].sum()
            if area_m2 < max_area_m2:
                continue
            target_m = section_m[:STEPS_PER_VIEW][-1]
            parallel_points_m, areas_m2 = probe.render_parallel_points(section_m[0], target_m, headings_rad[index])
            area_m2 = min(area_m2, areas_m2[select_swept_points(parallel_points_m, section_m, scene.body)].sum())
            if area_m2 >= max_area_m2:
                max_area_m2 = area_m2
                position = format_position(np.median(points_m[is_inside], axis=0))
                worst_row = (f"#{path_index} {position} {area_m2:.3f} m2", pose, points_m[is_inside])
        if worst_row:
            rows.append(worst_row)
    return rows


def classify_collisions(scene, probe, walk_count, seed):
    """Walk straight until blocked, and return the (label, pose, points) rows of the collisions by visible cause."""
    body = scene.body
    rng = np.random.default_rng(seed)
    starts_m, start_nodes = scene.ground.sample_points(rng, walk_count)
    headings_rad = rng.uniform(-np.pi, np.pi, walk_count)
    directions = np.column_stack([np.cos(headings_rad), np.sin(headings_rad)])
    stops_m, stop_nodes, collided = scene.ground.move_agents(
        starts_m, start_nodes, MAX_WALK_M * directions, slide=False
    )
    viewpoints_m, _, _ = scene.ground.move_agents(stops_m, stop_nodes, -VIEW_DISTANCE_M * directions, slide=False)
    rows = {"obstacle": [], "drop": [], "nothing": []}
    for index in np.flatnonzero(collided):
        stop_m = stops_m[index]
        pose = compute_poses(viewpoints_m[[index]], headings_rad[[index]], PITCH_DOWN_RAD)
        floor_pose = compute_poses(stops_m[[index]], headings_rad[[index]], np.pi / 2)
        (front_points_m,), (front_areas_m2,) = probe.render_points(pose, COLLISION_CAMERA)
        (floor_points_m,), (floor_areas_m2,) = probe.render_points(floor_pose, FLOOR_CAMERA)
        parallel_points = probe.render_parallel_points(viewpoints_m[index], stop_m, headings_rad[index])
        front_area_m2 = min(
            measure_obstacle_area_m2(front_points_m, front_areas_m2, stop_m, body),
            measure_obstacle_area_m2(*parallel_points, stop_m, body),
        )
        top_area_m2 = measure_obstacle_area_m2(floor_points_m, floor_areas_m2, stop_m, body)
        is_drop = (floor_areas_m2 == 0) | (floor_points_m[:, 2] < stop_m[2] - body.climb_m)
        if max(front_area_m2, top_area_m2) >= MIN_OBSTACLE_AREA_M2:
            cause = "obstacle"
        else:
            cause = "drop" if is_drop.mean() >= MIN_DROP_FRACTION else "nothing"
        angles_rad = np.linspace(0, 2 * np.pi, 40)
        outline_m = stop_m + body.radius_m * np.column_stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad])
        rows[cause].append((format_position(stop_m), pose[0], outline_m))
    return rows


def count_usable_collisions(scene, rows):
    """Return the number of collisions at positions that the quality mask keeps."""
    stops_m = np.reshape([outline_m.mean(axis=0) for _, _, outline_m in rows], (-1, 3))
    return int(load_quality_mask(scene).check_positions(stops_m).sum())


def compare_main_regions(ground, other_ground):
    """Return the area of `ground` that `other_ground` shares, and descriptions of the rooms that it cannot reach."""
    point_count = int(ground.area_m2 * COMPARISON_POINTS_PER_M2)
    points_m, _ = ground.sample_points(np.random.default_rng(0), point_count)

    def find_regions(max_shift_m):
        snapped_m, nodes = other_ground.snap_points(points_m, max_shift_m=max_shift_m)
        return np.where(abs(snapped_m - points_m)[:, 2] < ROOM_TOLERANCE_M, other_ground.get_regions(nodes), -1)

    shared_area_m2 = (find_regions(0.0) == 0).sum() / COMPARISON_POINTS_PER_M2
    regions = find_regions(ROOM_TOLERANCE_M)
    cells = ((points_m - points_m.min(axis=0))[:, :2] / ROOM_CELL_M).astype(int)
    is_unreachable = np.zeros(cells.max(axis=0) + 1, bool)
    is_unreachable[*cells[regions != 0].T] = True
    labels = ndimage.label(is_unreachable, np.ones((3, 3)))[0][*cells.T] * (regions != 0)
    areas_m2 = np.bincount(labels) / COMPARISON_POINTS_PER_M2
    rooms = []
    for label in np.flatnonzero(areas_m2[1:] >= MIN_ROOM_AREA_M2) + 1:
        state = "disconnected" if (regions[labels == label] > 0).mean() > 0.5 else "not walkable"
        rooms.append(f"{areas_m2[label]:.1f} m² at {format_position(points_m[labels == label].mean(axis=0))}: {state}")
    return shared_area_m2, rooms


def format_position(position_m):
    return "({:.2f}, {:.2f}, {:.2f})".format(*position_m)


def list_episode_views(scene, episodes):
    """Return six rows per episode: the start's view, and five views along the path."""
    rows = []
    for episode in episodes:
        samples_m, headings_rad = follow_path(scene.ground, episode.reference_path_m)
        indices = np.linspace(0, len(samples_m) - 1, 5).astype(int)
        positions_m = samples_m[[0, *indices]]
        poses = compute_poses(positions_m, [episode.start_heading_rad, *headings_rad[indices]], 0.0)
        for position_m, pose in zip(positions_m, poses, strict=True):
            rows.append((f"#{episode.id} {format_position(position_m)}", pose, np.empty((0, 3))))
    return rows


def write_contact_sheet(path, scene, renderer, rows, column_count=6):
    """Write one image per (label, pose, points) row, with the points in red."""
    width = SHEET_CAMERA.width
    height = SHEET_CAMERA.height
    sheet = Image.new("RGB", (column_count * width, max(1, -(-len(rows) // column_count)) * height))
    for index, (label, pose, points_m) in enumerate(rows):
        frames = renderer.render((pose @ np.linalg.inv(scene.world_to_splats))[None], SHEET_CAMERA)
        image = Image.fromarray(frames.rgb[0].cpu().numpy())
        draw = ImageDraw.Draw(image)
        camera_points_m = points_m @ pose[:3, :3].T + pose[:3, 3]
        for x_m, y_m, z_m in camera_points_m[camera_points_m[:, 2] > 0]:
            pixel = (width / 2 + SHEET_CAMERA.focal_px * x_m / z_m, height / 2 + SHEET_CAMERA.focal_px * y_m / z_m)
            draw.circle(pixel, 1, fill="red")
        draw.text((3, 2), label, fill="yellow", stroke_width=1, stroke_fill="black")
        sheet.paste(image, (index % column_count * width, index // column_count * height))
    sheet.save(path)
    print(f"wrote {path}")


def report_copy(scene, copy_path):
    alignment = scene.alignment
    copy_ground = ws.load_scene(copy_path, up=alignment.up, scale=alignment.scale, level=False).ground
    shared_area_m2, missing_rooms = compare_main_regions(scene.ground, copy_ground)
    _, additional_rooms = compare_main_regions(copy_ground, scene.ground)
    iou = shared_area_m2 / (scene.ground.area_m2 + copy_ground.area_m2 - shared_area_m2)
    room_count = len(missing_rooms) + len(additional_rooms)
    print(f"copy: {copy_ground.area_m2:.1f} m², IoU {iou:.3f} (target 0.95), {room_count} rooms differ (target 0)")
    for subject, rooms in (("the copy", missing_rooms), ("the scan", additional_rooms)):
        for room in rooms:
            print(f"  {room} in {subject}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--up", help="as for `wandersplat episodes`; write a negative axis as --up=-y")
    parser.add_argument("--scale", type=float)
    parser.add_argument("--copy", type=Path, help="another copy of the scan, whose map is compared")
    parser.add_argument("--paths", type=int, default=100, help="the number of reference paths")
    parser.add_argument("--walks", type=int, default=200, help="the number of straight walks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-quality-mask", action="store_true", help="sample paths on all the ground, as walks are")
    parser.add_argument("--sheets", type=Path, help="a directory for contact sheets of the disagreements")
    parser.add_argument("--episode-views", type=int, default=0, help="also show this many episodes in --sheets")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    scene = ws.load_scene(arguments.scan, up=arguments.up, scale=arguments.scale)
    print(f"{arguments.scan.name}: {len(scene.splats):,} Gaussians, {scene.ground.area_m2:.1f} m²", flush=True)
    start_s = time.process_time()
    episodes = ws.sample_episodes(
        scene,
        count=max(arguments.paths, arguments.episode_views),
        seed=arguments.seed,
        quality_mask=not arguments.no_quality_mask,
    )
    sheets = {}
    probe = SurfaceProbe(scene) if arguments.paths or arguments.walks else None
    if arguments.paths:
        paths = [follow_path(scene.ground, episode.reference_path_m) for episode in episodes[: arguments.paths]]
        sheets["paths"] = find_path_intersections(scene, probe, paths)
        count = len(sheets["paths"])
        print(f"paths through something visible: {count} of {arguments.paths}, {count / arguments.paths:.1%} (< 2%)")
    if arguments.walks:
        collisions = classify_collisions(scene, probe, arguments.walks, arguments.seed)
        total = sum(map(len, collisions.values()))
        count = len(collisions["nothing"])
        print(f"collisions with nothing in view: {count} of {total}, {count / max(total, 1):.1%} (< 5%)")
        print(f"  {len(collisions['obstacle'])} at an obstacle, {len(collisions['drop'])} at a drop or a floor's end")
        usable_counts = {cause: count_usable_collisions(scene, rows) for cause, rows in collisions.items()}
        print(f"  {usable_counts['nothing']} of {sum(usable_counts.values())} within the quality mask")
        control_paths = [create_control_path(row) for row in collisions["obstacle"][:MAX_CONTROL_PATHS]]
        detected_count = len(find_path_intersections(scene, probe, control_paths))
        print(f"control: {detected_count} of {len(control_paths)} walks that continue past an obstacle are detected")
        sheets |= {f"collisions_{cause}": rows for cause, rows in collisions.items()}
    if arguments.copy:
        report_copy(scene, arguments.copy)
    print(f"{time.process_time() - start_s:.1f} s of CPU time")
    if arguments.sheets:
        arguments.sheets.mkdir(parents=True, exist_ok=True)
        sheets = {name: rows[:MAX_SHEET_ROWS] for name, rows in sheets.items()}
        for first in range(0, arguments.episode_views, 10):
            page_episodes = episodes[first : min(first + 10, arguments.episode_views)]
            sheets[f"episodes_{first}"] = list_episode_views(scene, page_episodes)
        renderer = ws.Renderer(scene.splats)
        for name, rows in sheets.items():
            write_contact_sheet(arguments.sheets / f"{arguments.scan.stem}_{name}.png", scene, renderer, rows)


if __name__ == "__main__":
    main()
