"""Records and run directories of trajectories on an open floor, where the geodesic is the straight line."""

from dataclasses import replace

import numpy as np

from wandersplat.runs.header import PolicyMetadata, RunHeader
from wandersplat.runs.records import EpisodeRecord, Trajectory
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import serialize_episode


def create_record(
    waypoints_m,
    *,
    goal_m,
    radius_m,
    reference_m=None,
    dataset_distance_m=None,
    termination="goal_reached",
    ends_on_arrival=True,
    episode_id=1,
):
    positions_m = add_zero_height(waypoints_m)
    (goal_position_m,) = add_zero_height([goal_m])
    state_count = len(positions_m)
    distances_m = np.linalg.norm(positions_m - goal_position_m, axis=1)
    return EpisodeRecord(
        episode_id=episode_id,
        termination=termination,
        trajectory=Trajectory(positions_m, np.zeros(state_count), distances_m, np.arange(state_count) == 1),
        ends_on_arrival=ends_on_arrival,
        goal_m=goal_position_m,
        goal_radius_m=radius_m,
        reference_path_m=add_zero_height([waypoints_m[0], goal_m] if reference_m is None else reference_m),
        geodesic_distance_m=dataset_distance_m,
    )


def write_run(path, stop_positions_m, *, policy="p", rules=None, total_count=None, inputs=None, **record_fields):
    """Write a run in which episode i moves toward a goal 10 m away, and stops at x = `stop_positions_m[i]`."""
    directory = RunDirectory(path)
    header = RunHeader(
        format_version=1,
        policy=policy,
        policy_settings={},
        policy_files={},
        policy_tag=None,
        rules=rules or {},
        query_every_n=1,
        seed=0,
        instruction_column=None,
    )
    directory.create_file("run.json", header)
    directory.create_file("policy.json", PolicyMetadata(policy_inputs=inputs))
    directory.write_manifest({"s": [(index, "") for index in range(total_count or len(stop_positions_m))]})
    for index, x_m in enumerate(stop_positions_m):
        record = create_record([(0, 0), (x_m, 0)], goal_m=(10, 0), radius_m=3, termination="stopped", episode_id=index)
        record = replace(record, scene_id="s", **{"ends_on_arrival": False} | record_fields)
        directory.write_episode(serialize_episode(record))
    return path


def add_zero_height(points_m):
    return np.pad(np.array(points_m, float), ((0, 0), (0, 1)))
