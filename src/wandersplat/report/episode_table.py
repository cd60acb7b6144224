"""Conversion of a run's records to the rows and the compressed details of the report's episode table."""

import base64
import gzip
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from wandersplat.report.report_data import EpisodeDetails, EpisodeRow
from wandersplat.report.videos import find_videos
from wandersplat.runs.records import QUERY_STEPS_NOTE, EpisodeKey, FailedEpisode, SkippedEpisode, format_session_id
from wandersplat.runs.run import Run
from wandersplat.runs.serialization import AnyEpisodeSummary, ScoredEpisode, StoredRecord, decode_channel
from wandersplat.runs.social_metrics import CONTACT_CHANNEL, LEVEL_SEPARATION_M, POSE_CHANNEL, POSE_SIZE
from wandersplat.sim.tasks.episode_resolution import compute_goal_heading
from wandersplat.utils.credentials import redact_credentials, redact_text
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import simplify_polyline

DETAILS_CHUNK_SIZE = 50  # The page decompresses one chunk when an episode is selected.
GZIP_LEVEL = 3
REFERENCE_PATH_TOLERANCE_M = 0.04
NO_PATH_DISTANCE_CM = -1
REDACTION_CACHE_SIZE = 1 << 14
MAX_COORDINATE_M = 1e9


@dataclass
class SceneEndpoints:
    """The scored episodes of one scene.

    Attributes:
        rows: Their table rows.
        starts_m: The world x, y and z of each start.
        goals_m: The same for each goal.
        goal_headings_rad: The heading of each goal image. It is empty unless the task is `image_goal`.
    """

    rows: list[EpisodeRow] = field(default_factory=list)
    starts_m: list[tuple[float, float, float]] = field(default_factory=list)
    goals_m: list[tuple[float, float, float]] = field(default_factory=list)
    goal_headings_rad: list[float] = field(default_factory=list)


@dataclass
class EpisodeTable:
    """Episodes of a run.

    Attributes:
        rows: The table rows. They have no scores and no background yet.
        details_chunks: See `RunData.details_chunks`.
        endpoints_by_scene: The scenes that have a scored episode.
    """

    rows: list[EpisodeRow] = field(default_factory=list)
    details_chunks: list[str] = field(default_factory=list)
    endpoints_by_scene: dict[str, SceneEndpoints] = field(default_factory=dict)


def read_episode_table(run: Run, keys: Sequence[EpisodeKey], page_path: Path) -> EpisodeTable:
    """Read each record of a run once, and keep only its compressed form. Credentials are removed from all messages.

    Args:
        run: The run.
        keys: The episodes to list, in order.
        page_path: The report's path, to which video URLs are relative.

    Raises:
        InputError: If a record is corrupt.
    """
    # Replies and errors repeat, and matching every copy against the credential patterns would dominate the time.
    redact = lru_cache(REDACTION_CACHE_SIZE)(redact_text)
    summaries = {summary.key: summary for summary in run.episodes}
    video_paths = find_videos(run)
    page_directory = page_path.resolve().parent
    table = EpisodeTable()
    for chunk_keys in itertools.batched(keys, DETAILS_CHUNK_SIZE):
        chunk: list[EpisodeDetails | None] = []
        for key in chunk_keys:
            summary = summaries.get(key)
            if isinstance(summary, ScoredEpisode):
                record = run.directory.read_stored_record(*key)
                row = _create_scored_row(summary, record)
                chunk.append(_create_details(record, redact))
                endpoints = table.endpoints_by_scene.setdefault(summary.scene_id, SceneEndpoints())
                endpoints.rows.append(row)
                endpoints.starts_m.append(record.trajectory.positions_m[0])
                endpoints.goals_m.append(record.goal_m)
                if run.header.rules.get("task") == "image_goal":
                    endpoints.goal_headings_rad.append(_get_goal_heading_rad(record))
            else:
                row = _create_unscored_row(key, summary)
                chunk.append(None)
            row.error_message = redact(row.error_message)
            if key in video_paths:
                relative_path = Path(os.path.relpath(video_paths[key].resolve(), page_directory))
                row.video_url = f"./{quote(relative_path.as_posix())}"
            table.rows.append(row)
        table.details_chunks.append(_compress_chunk(chunk))
    return table


def _create_scored_row(summary: ScoredEpisode, record: StoredRecord) -> EpisodeRow:
    return EpisodeRow(
        session_id=summary.session_id,
        scene_id=summary.scene_id,
        termination=summary.termination,
        success=summary.success,
        start_distance_m=record.trajectory.goal_distances_m[0],
        path_length_m=summary.metrics.path_length,
        geodesic_error_m=summary.metrics.geodesic_error,
        spl=summary.metrics.spl,
        step_count=summary.num_steps,
        collision_count=summary.metrics.collisions,
        instruction=record.instruction,
        error_message=summary.error or "",
    )


def _create_unscored_row(key: EpisodeKey, summary: AnyEpisodeSummary | None) -> EpisodeRow:
    return EpisodeRow(
        session_id=format_session_id(*key),
        scene_id=key[0],
        termination=summary.status if summary else "not_run",
        error_message=summary.reason if isinstance(summary, SkippedEpisode | FailedEpisode) else "",
    )


def _get_goal_heading_rad(record: StoredRecord) -> float:
    if record.goal_heading_rad is not msgspec.UNSET:
        return record.goal_heading_rad
    return compute_goal_heading(np.array(record.reference_path_m), record.trajectory.headings_rad[0])


def _create_details(record: StoredRecord, redact: Callable[[str], str]) -> EpisodeDetails:
    trajectory = record.trajectory
    reference_path_m = np.array(record.reference_path_m)
    reference_path_m = reference_path_m[simplify_polyline(reference_path_m, REFERENCE_PATH_TOLERANCE_M)]
    goal_distances_cm = 100 * np.array(trajectory.goal_distances_m, float)  # None becomes NaN.
    goal_distances_cm[np.isnan(goal_distances_cm)] = NO_PATH_DISTANCE_CM
    pedestrians_cm, hidden_steps, contact_steps = _convert_pedestrian_channels(record)
    return EpisodeDetails(
        trajectory_cm=_encode_differences(100 * np.array(trajectory.positions_m)[:, :2].T),
        headings_deg=_encode_differences(np.degrees(trajectory.headings_rad)),
        goal_distances_cm=_encode_differences(goal_distances_cm),
        collision_steps=trajectory.collision_steps,
        reference_path_cm=_convert_points_to_cm(reference_path_m),
        goal_cm=[round(100 * coordinate_m) for coordinate_m in record.goal_m[:2]],
        goal_points_cm=_convert_points_to_cm(record.goal_points_m or [record.goal_m]),
        object_category=record.object_category or "",
        object_positions_cm=_convert_points_to_cm(record.object_positions_m) if record.object_positions_m else [[], []],
        pedestrians_cm=pedestrians_cm,
        pedestrian_hidden_steps=hidden_steps,
        pedestrian_contact_steps=contact_steps,
        goal_radius_cm=round(100 * record.goal_radius_m),
        commands=record.commands,
        notes=_format_notes(record, redact) if record.notes else [],
    )


def _convert_pedestrian_channels(record: StoredRecord) -> tuple[list[Any], list[list[int]], list[int]]:
    """Return `EpisodeDetails.pedestrians_cm`, `pedestrian_hidden_steps` and `pedestrian_contact_steps`."""
    if POSE_CHANNEL not in record.channels:
        return [], [], []
    robot_heights_m = np.array(record.trajectory.positions_m)[:, 2]
    try:
        poses = decode_channel(record.channels[POSE_CHANNEL]).astype(float).reshape(len(robot_heights_m), -1, POSE_SIZE)
        contact_steps = np.flatnonzero(decode_channel(record.channels.get(CONTACT_CHANNEL, []))).tolist()
        if not (np.abs(poses) < MAX_COORDINATE_M).all():
            raise ValueError("a value is not finite")
    except (ValueError, TypeError, OverflowError) as error:
        session_id = format_session_id(record.scene_id, record.episode_id)
        raise InputError(f"The pedestrians of {session_id} are corrupt ({error}). Run the episode again.") from error
    poses = poses.transpose(1, 2, 0)
    is_hidden = np.abs(poses[:, 2] - robot_heights_m) >= LEVEL_SEPARATION_M
    return _encode_differences(100 * poses[:, :2]), [np.flatnonzero(row).tolist() for row in is_hidden], contact_steps


def _encode_differences(values: np.ndarray) -> list[Any]:
    """Round to integers, and replace each value after the first of the last axis by its change."""
    return _round_to_integers(np.diff(np.rint(values), prepend=0))


def _convert_points_to_cm(points_m: Sequence[Sequence[float]] | np.ndarray) -> list[list[int]]:
    """Return the (2, N) x and y of (N, 3) points."""
    return _round_to_integers(100 * np.array(points_m)[:, :2].T)


def _round_to_integers(values: np.ndarray) -> list[Any]:
    return np.rint(values).astype(np.int64).tolist()


def _format_notes(record: StoredRecord, redact: Callable[[str], str]) -> list[tuple[int | None, str]]:
    def format_value(value: Any) -> str:
        return redact(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))

    other_notes = dict(record.notes)
    replies = other_notes.pop("replies") if isinstance(other_notes.get("replies"), list) else []
    query_steps = other_notes.pop(QUERY_STEPS_NOTE, None)
    lines: list[tuple[int | None, str]] = [
        (None, f"{number}: {format_value(reply)}") for number, reply in enumerate(replies, 1)
    ]
    # A policy may store another number of replies than it had queries. The query that raised an error has none.
    valid_counts = (len(replies), len(replies) + 1) if record.error else (len(replies),)
    if isinstance(query_steps, list) and len(query_steps) in valid_counts:
        lines = list(zip(query_steps, map(format_value, replies), strict=False))
    return lines + [(None, f"{key}: {format_value(value)}") for key, value in redact_credentials(other_notes).items()]


def _compress_chunk(chunk: list[EpisodeDetails | None]) -> str:
    # Unlike msgspec, json escapes the lone surrogates that a stored note may contain.
    text = json.dumps(chunk, separators=(",", ":"), default=msgspec.structs.asdict)
    return base64.b64encode(gzip.compress(text.encode(), GZIP_LEVEL, mtime=0)).decode()
