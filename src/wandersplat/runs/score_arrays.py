"""The five headline metrics of every episode of a run, ours or GN0's, as arrays."""

import json
import math
from collections.abc import Set
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from wandersplat.runs.gn0_scores import Gn0Scores, compute_gn0_scores
from wandersplat.runs.metrics import compute_path_efficiency, convert_none_to_infinity
from wandersplat.runs.records import FailedEpisode
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.errors import InputError

Scoring = Literal["wandersplat", "gn0"]


class Column(IntEnum):
    """The columns of a score array."""

    TL = 0  # trajectory length, in metres
    NE = 1  # geodesic navigation error, in metres; infinite where there is no path
    OS = 2  # oracle success
    SR = 3  # success
    SPL = 4  # success weighted by path length


@dataclass(frozen=True, eq=False, kw_only=True)
class RunScores:
    """The scores of one run.

    Attributes:
        path: The run directory.
        label: The policy's name, with its qualifiers.
        session_ids: The sorted ids of the N scored episodes.
        scene_ids: The scene of each.
        values: An (N, 5) array for each scoring that the run has.
        error_count: Episodes that could not be run, or whose log is incomplete.
        run: The stored run. It is None for a directory of GN0's own logs, which holds nothing but scores.
    """

    path: Path
    label: str
    session_ids: list[str]
    scene_ids: list[str]
    values: dict[Scoring, np.ndarray]
    error_count: int
    run: Run | None = None

    def select_episodes(self, session_ids: Set[str]) -> "RunScores":
        """Return the scores of only those episodes that are in `session_ids`."""
        rows = [row for row, session_id in enumerate(self.session_ids) if session_id in session_ids]
        return replace(
            self,
            session_ids=[self.session_ids[row] for row in rows],
            scene_ids=[self.scene_ids[row] for row in rows],
            values={scoring: values[rows] for scoring, values in self.values.items()},
        )


class _Gn0Log(msgspec.Struct):
    path_length: float
    distance_to_goal: float | None
    oracle_success: float | bool
    success: float | bool
    spl: float | None
    id: str | int | None = None
    status: str = "complete"
    episode_complete: bool = True


def read_scores(path: Path, *, success_distance_m: float | None = None) -> RunScores:
    """Read the scores of one of our run directories, or of GN0's.

    Args:
        path: The directory.
        success_distance_m: Rescore at this success distance.

    Raises:
        InputError: If the directory holds no scores, or its records cannot support the rescoring.
    """
    if success_distance_m is not None and not 0 < success_distance_m < math.inf:
        raise InputError(f"The success distance is {success_distance_m}, expected a positive number of metres.")
    directory = RunDirectory(path)
    if directory.read_header() is None:
        return _read_gn0_logs(directory.path, success_distance_m)
    return compute_run_scores(Run(directory), success_distance_m=success_distance_m)


def compute_run_scores(run: Run, *, success_distance_m: float | None = None) -> RunScores:
    """Return the scores of a stored run, as `read_scores` does."""
    run.validate_unassisted()
    episodes = sorted(run.scored_episodes, key=lambda episode: episode.session_id)
    rows = [_compute_score_row(episode, success_distance_m) for episode in episodes]
    values: dict[Scoring, np.ndarray] = {"wandersplat": np.array(rows, float).reshape(-1, len(Column))}
    gn0_scores = [
        compute_gn0_scores(result, success_distance_m or episode.goal_radius_m)
        for episode in episodes
        if (result := episode.get_gn0_result())
    ]
    if episodes and len(gn0_scores) == len(episodes):
        values["gn0"] = _convert_gn0_scores(gn0_scores)
    return RunScores(
        path=run.path,
        label=run.label,
        session_ids=[episode.session_id for episode in episodes],
        scene_ids=[episode.scene_id for episode in episodes],
        values=values,
        error_count=sum(isinstance(episode, FailedEpisode) for episode in run.episodes),
        run=run,
    )


def _compute_score_row(episode: ScoredEpisode, success_distance_m: float | None) -> tuple[float, ...]:
    metrics = episode.metrics
    final_distance_m = convert_none_to_infinity(metrics.geodesic_error)
    if success_distance_m is None or success_distance_m == episode.goal_radius_m:
        return metrics.path_length, final_distance_m, metrics.oracle_success, episode.success, metrics.spl
    if episode.ends_on_arrival:
        raise InputError("These episodes ended on arrival, so another success distance changes them. Run them again.")
    success = episode.termination == "stopped" and final_distance_m <= success_distance_m
    oracle_success = convert_none_to_infinity(episode.min_distance_m) <= success_distance_m
    efficiency = compute_path_efficiency(
        shortest_length_m=metrics.shortest_path_length or 0.0, path_length_m=metrics.path_length
    )
    return metrics.path_length, final_distance_m, oracle_success, success, success * efficiency


def _convert_gn0_scores(scores: list[Gn0Scores]) -> np.ndarray:
    values = np.array(scores, float).reshape(-1, len(Column))
    values[:, Column.NE] = np.nan_to_num(values[:, Column.NE], nan=np.inf, posinf=np.inf)
    values[:, Column.SPL] = np.nan_to_num(values[:, Column.SPL], posinf=0.0)  # GN0 averages an undefined SPL as 0.
    return values


def _read_gn0_logs(path: Path, success_distance_m: float | None) -> RunScores:
    log_paths = sorted((path if path.name == "log" else path / "log").glob("[!.]*.json"))
    if not log_paths:
        raise InputError(f"{path} has no run.json and no log/*.json. Give the output directory of a run.")
    if success_distance_m is not None:
        raise InputError(f"{path}: GN0's logs hold no trajectories, so they cannot be rescored at another distance.")
    scores_by_id = {}
    for log_path in log_paths:
        try:
            log = msgspec.convert(json.loads(log_path.read_bytes()), _Gn0Log)
        except (ValueError, RecursionError):
            continue  # GN0 does not write its logs atomically. This one counts as an error.
        if log.episode_complete and log.status == "complete":
            session_id = log_path.stem if log.id is None else str(log.id)
            scores_by_id[session_id] = Gn0Scores(*(getattr(log, key) for key in Gn0Scores._fields))
    session_ids = sorted(scores_by_id)
    return RunScores(
        path=path,
        label=path.resolve().name,
        session_ids=session_ids,
        scene_ids=[session_id.rpartition("_")[0] for session_id in session_ids],
        values={"gn0": _convert_gn0_scores([scores_by_id[session_id] for session_id in session_ids])},
        error_count=len(log_paths) - len(session_ids),
    )
