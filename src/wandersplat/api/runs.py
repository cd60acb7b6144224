"""Reading and comparing stored runs. It imports neither torch, Numba nor Hydra."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wandersplat.runs.comparison import find_differences, find_robot_name_difference
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import RunDirectory, index_manifest
from wandersplat.runs.score_arrays import RunScores, read_scores
from wandersplat.utils.errors import InputError


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the output directory of `evaluate`, or of the commands `benchmark` and `evaluate`.

    Args:
        path: The run directory. The run may be unfinished, or still in progress.

    Returns:
        A snapshot, with `summary`, `scene_summaries`, `episodes` and `read_record`.

    Raises:
        InputError: If the directory holds no evaluation, is corrupt, or has a newer format.
    """
    return Run(RunDirectory(path))


def read_comparable_scores(
    paths: Sequence[Path],
    *,
    success_distance_m: float | None = None,
    compare_simulation: bool = True,
    shared_only: bool = False,
) -> tuple[list[RunScores], list[str]]:
    """Read the scores of runs that belong in one table.

    Args:
        paths: Run directories, ours or GN0's.
        success_distance_m: Rescore at this success distance.
        compare_simulation: Whether the simulation fields beyond the flat rules must be equal too.
        shared_only: Keep the episodes that every run has scored, instead of requiring the same episodes.

    Returns:
        The scores of each run, and a remark for each field that differs only because one run predates it, and for
        each run that has episodes which `shared_only` left out.

    Raises:
        InputError: If a run cannot be read, or the runs differ in their config, data or scored episodes.
    """
    gc.disable()  # The records hold no cycles, and searching for them would take a third of the time.
    try:
        runs = [read_scores(path, success_distance_m=success_distance_m) for path in paths]
    finally:
        gc.enable()
    first = runs[0]
    remarks = []
    for other in runs[1:]:
        prefix = f"{first.path} and {other.path} cannot be compared"
        if first.run and other.run:
            differences, legacy_differences = _compare_runs(first.run, other.run, compare_simulation, shared_only)
            if differences:
                raise InputError(f"{prefix}: {differences[0]}. Run both with the same config and data.")
            remarks += [f"From {first.path} to {other.path}, a default changed: {text}" for text in legacy_differences]
        unpaired_ids = sorted(set(first.session_ids) ^ set(other.session_ids))
        if unpaired_ids and not shared_only:
            raise InputError(
                f"{prefix}: {len(unpaired_ids)} episodes, such as {unpaired_ids[0]}, are scored in only one. "
                "Finish both runs, or use `compare`, which pairs the episodes that they share."
            )
    if shared_only:
        runs, omission_remarks = _select_shared_episodes(runs)
        remarks += omission_remarks
    return runs, remarks


def _select_shared_episodes(runs: list[RunScores]) -> tuple[list[RunScores], list[str]]:
    """Return the scores of the episodes that every run has scored, and a remark for each run that has others."""
    shared_ids = set(runs[0].session_ids).intersection(*(scores.session_ids for scores in runs))
    if not shared_ids:
        paths = " and ".join(str(scores.path) for scores in runs)
        raise InputError(f"{paths} cannot be compared: they share no scored episode. Run them on the same episodes.")
    remarks = []
    for scores in runs:
        if omitted_ids := sorted(set(scores.session_ids) - shared_ids):
            remarks.append(
                f"Left out {len(omitted_ids)} of the {len(scores.session_ids)} scored episodes of {scores.path}, "
                f"such as {omitted_ids[0]}, because another run has no score for them"
            )
    return [scores.select_episodes(shared_ids) for scores in runs], remarks


def _compare_runs(first: Run, second: Run, compare_simulation: bool, shared_only: bool) -> tuple[list[str], list[str]]:
    """Return the differences that forbid a comparison, and those that come only from a field that one run lacks."""
    differences = find_robot_name_difference(first.header.simulation, second.header.simulation)
    differences += find_differences(first.header.rules, second.header.rules, "rules")
    episode_digests = [_get_episode_digests(run) for run in (first, second)]
    if shared_only:
        shared_ids = [key for key in episode_digests[0] if key in episode_digests[1]]
        episode_digests = [{key: digests[key] for key in shared_ids} for digests in episode_digests]
    differences += find_differences(episode_digests[0], episode_digests[1], "episodes")
    for scene_id in sorted(first.manifest.keys() & second.manifest.keys()):
        first_digests = first.directory.read_data_digests(scene_id)
        second_digests = second.directory.read_data_digests(scene_id)
        for role in first_digests.keys() & second_digests.keys():  # A policy without images records no splat file.
            differences += find_differences(first_digests[role], second_digests[role], f"data.{scene_id}.{role}")
    if differences or not compare_simulation or first.header.simulation == second.header.simulation:
        return differences, []

    from wandersplat.sim.serialization import deserialize_simulation, restore_stored_defaults, serialize_simulation

    stored_fields = []
    restored_fields = []
    for run, other_run in ((first, second), (second, first)):
        config = deserialize_simulation(run.header.rules, run.header.simulation)
        stored_fields.append(serialize_simulation(config)[1])
        restored_fields.append(serialize_simulation(restore_stored_defaults(config, other_run.header.simulation))[1])
    differences = list(find_differences(restored_fields[0], restored_fields[1]))
    return differences, list(find_differences(stored_fields[0], stored_fields[1]))


def _get_episode_digests(run: Run) -> dict[str, Any]:
    return {"_".join(key): digest for key, digest in index_manifest(run.manifest).items()}
