"""The stored form of an episode: one short JSON line of scores, and one long line with the data that they come from."""

import json
import math
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from wandersplat.runs.gn0_scores import Gn0Result, restore_gn0_result
from wandersplat.runs.metrics import Metrics, compute_metrics, convert_infinity_to_none
from wandersplat.runs.records import (
    EpisodeOutcome,
    EpisodeRecord,
    EpisodeSummary,
    FailedEpisode,
    RenderedEpisode,
    SkippedEpisode,
    Trajectory,
)
from wandersplat.utils.terminal import sanitize_message

COMMAND_DECIMALS = 4
MAX_STORED_COMMAND = 1e9
MAX_FIXED_POINT_VALUE = 1e12

type Coordinate = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
type Distance = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
type Point = tuple[Coordinate, Coordinate, Coordinate]
type Gn0Distances = tuple[Distance | None, Distance | None, Distance | None]
type Radius = Annotated[float, msgspec.Meta(gt=0, le=1e12)]


class ScoredEpisode(EpisodeSummary, frozen=True, kw_only=True, tag="scored"):
    """The summary of an `EpisodeRecord`: enough for every table, and for rescoring at another success distance."""

    success: bool
    termination: str
    num_steps: int
    metrics: Metrics
    error: str | None
    ends_on_arrival: bool
    goal_radius_m: Radius
    route_accepted: bool | None
    expert_intervened: bool = msgspec.field(default=False, name="teacher_helped")
    min_distance_m: Distance | None = msgspec.field(name="least_distance_m")
    stop_reason: Any = msgspec.field(default=None, name="stop")
    gn0: Gn0Result | None = None
    gn0_distances_m: Gn0Distances | None = None  # the only GN0 data of a record that has no `gn0`

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self.metrics, "success", self.success)

    def get_gn0_result(self) -> Gn0Result | None:
        """Return the episode as GN0 would have measured it, or None if it is not a GN-Bench episode."""
        return self.gn0 or _restore_gn0_result(self.gn0_distances_m, self.termination, self.metrics, self.stop_reason)


type AnyEpisodeSummary = ScoredEpisode | SkippedEpisode | FailedEpisode | RenderedEpisode


class StoredTrajectory(msgspec.Struct, frozen=True):
    """A `Trajectory` as JSON. A null distance is infinite."""

    positions_m: Annotated[list[Point], msgspec.Meta(min_length=1)]
    headings_rad: list[Coordinate]
    goal_distances_m: list[Distance | None]
    collision_steps: list[int]

    def __post_init__(self) -> None:
        state_count = len(self.positions_m)
        if not state_count == len(self.headings_rad) == len(self.goal_distances_m):
            raise ValueError("positions_m, headings_rad and goal_distances_m differ in length")
        if min(self.collision_steps, default=0) < 0 or max(self.collision_steps, default=0) >= state_count:
            raise ValueError("collision_steps holds a step outside the trajectory")


class FixedPointChannel(msgspec.Struct, frozen=True):
    """A large channel whose values have three decimals. Integers are encoded several times faster than floats."""

    shape: list[int]
    thousandths: list[Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]]

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 1 or math.prod(self.shape) != len(self.thousandths):
            raise ValueError("the shape of a channel does not match the number of its values")


class StoredRecord(msgspec.Struct, frozen=True, kw_only=True):
    """An `EpisodeRecord` as JSON: one entry of `episodes` in a results file. Reading it recomputes the scores."""

    scene_id: str = ""
    episode_id: int | str
    success: bool = False
    termination: str
    num_steps: int = 0
    metrics: Metrics | None = None
    error: str | None
    ends_on_arrival: bool
    goal_radius_m: Radius
    route_accepted: bool | None
    gn0: Gn0Result | None = None
    gn0_distances_m: Gn0Distances | None = None
    geodesic_distance: Distance | None
    instruction: str
    notes: dict[str, Any] = {}
    goal_m: Point
    start_shift_m: Distance
    goal_shift_m: Distance
    limited_step_count: int = 0
    commands: list[tuple[int, Coordinate, Coordinate, Coordinate, Coordinate]] = []  # the step, then the new command
    reference_path_m: Annotated[list[Point], msgspec.Meta(min_length=1)]
    trajectory: StoredTrajectory
    channels: dict[str, list[Any] | FixedPointChannel] = {}
    goal_heading_rad: Coordinate | UnsetType = UNSET
    object_category: str | UnsetType = UNSET
    goal_points_m: Annotated[list[Point], msgspec.Meta(min_length=1)] | UnsetType = UNSET
    object_positions_m: list[Point] | UnsetType = UNSET
    has_3d_distances: bool | UnsetType = UNSET


class SerializedEpisode(NamedTuple):
    """An outcome that is ready to store.

    Attributes:
        summary: The first line.
        record_json: The JSON of a `StoredRecord`. It is empty unless the episode was scored.
    """

    summary: AnyEpisodeSummary
    record_json: bytes = b""


def encode_json(value: Any) -> bytes:
    """Return compact JSON for structs and plain data. NumPy values are converted, and infinity becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda numpy_value: numpy_value.tolist())


def serialize_episode(outcome: EpisodeOutcome) -> SerializedEpisode:
    """Score an outcome, and convert it to its stored form."""
    if isinstance(outcome, SkippedEpisode | FailedEpisode):
        return SerializedEpisode(msgspec.structs.replace(outcome, reason=sanitize_message(outcome.reason)))
    if isinstance(outcome, RenderedEpisode):
        return SerializedEpisode(outcome)

    record = outcome
    trajectory = record.trajectory
    notes = _replace_surrogates(record.notes)
    metrics = compute_metrics(record)
    gn0 = record.gn0
    shared_fields: dict[str, Any] = {
        "scene_id": record.scene_id,
        "episode_id": record.episode_id,
        "success": metrics.success,
        "termination": record.termination,
        "num_steps": trajectory.num_steps,
        "metrics": metrics,
        "error": record.error and sanitize_message(record.error),
        "ends_on_arrival": record.ends_on_arrival,
        "goal_radius_m": float(record.goal_radius_m),
        "route_accepted": record.route_accepted,
        "gn0": gn0,
        "gn0_distances_m": gn0 and (gn0.start_distance_m, gn0.final_distance_m, gn0.min_distance_m),
    }
    summary = ScoredEpisode(
        **shared_fields,
        expert_intervened=bool(notes.get("teacher_steps")),
        min_distance_m=convert_infinity_to_none(trajectory.goal_distances_m.min()),
        stop_reason=notes.get("stop"),
    )
    stored_record = StoredRecord(
        **shared_fields,
        geodesic_distance=record.geodesic_distance_m,
        instruction=_replace_surrogates(record.instruction),
        notes=notes,
        goal_m=record.goal_m.tolist(),
        start_shift_m=record.start_shift_m,
        goal_shift_m=record.goal_shift_m,
        limited_step_count=record.limited_step_count,
        commands=[] if record.commands is None else _compress_commands(record.commands),
        reference_path_m=record.reference_path_m.tolist(),
        trajectory=StoredTrajectory(
            trajectory.positions_m.tolist(),
            trajectory.headings_rad.tolist(),
            trajectory.goal_distances_m.tolist(),
            np.flatnonzero(trajectory.collided).tolist(),
        ),
        channels={name: _encode_channel(values) for name, values in record.channels.items()},
        goal_heading_rad=UNSET if record.goal_heading_rad is None else float(record.goal_heading_rad),
        has_3d_distances=record.has_3d_distances or UNSET,
        object_category=record.object_category or UNSET,
        goal_points_m=UNSET if record.goal_points_m is None else record.goal_points_m.tolist(),
        object_positions_m=UNSET if record.object_positions_m is None else record.object_positions_m.tolist(),
    )
    return SerializedEpisode(summary, encode_json(stored_record))


def deserialize_record(stored: StoredRecord) -> EpisodeRecord:
    """Convert a stored record back to arrays."""
    stored_trajectory = stored.trajectory
    state_count = len(stored_trajectory.positions_m)
    collided = np.zeros(state_count, bool)
    collided[stored_trajectory.collision_steps] = True
    stop_reason = stored.notes.get("stop")
    return EpisodeRecord(
        scene_id=stored.scene_id,
        episode_id=stored.episode_id,
        termination=stored.termination,
        trajectory=Trajectory(
            positions_m=np.array(stored_trajectory.positions_m),
            headings_rad=np.array(stored_trajectory.headings_rad),
            goal_distances_m=np.nan_to_num(np.array(stored_trajectory.goal_distances_m, float), nan=np.inf),
            collided=collided,
        ),
        ends_on_arrival=stored.ends_on_arrival,
        goal_m=np.array(stored.goal_m),
        goal_radius_m=stored.goal_radius_m,
        reference_path_m=np.array(stored.reference_path_m),
        geodesic_distance_m=stored.geodesic_distance,
        route_accepted=stored.route_accepted,
        start_shift_m=stored.start_shift_m,
        goal_shift_m=stored.goal_shift_m,
        instruction=stored.instruction,
        error=stored.error,
        notes=stored.notes,
        commands=_expand_commands(stored.commands, state_count - 1) if stored.commands else None,
        limited_step_count=stored.limited_step_count,
        channels={name: decode_channel(values) for name, values in stored.channels.items()},
        goal_heading_rad=None if stored.goal_heading_rad is UNSET else stored.goal_heading_rad,
        has_3d_distances=bool(stored.has_3d_distances),
        object_category=stored.object_category or "",
        goal_points_m=np.array(stored.goal_points_m) if stored.goal_points_m else None,
        object_positions_m=np.array(stored.object_positions_m) if stored.object_positions_m else None,
        gn0=stored.gn0 or _restore_gn0_result(stored.gn0_distances_m, stored.termination, stored.metrics, stop_reason),
    )


def _restore_gn0_result(
    distances_m: Gn0Distances | None, termination: str, metrics: Metrics | None, stop_reason: Any
) -> Gn0Result | None:
    if distances_m is None or metrics is None:
        return None
    return restore_gn0_result(
        distances_m, termination=termination, path_length_m=metrics.path_length, policy_stop_reason=stop_reason
    )


def _replace_surrogates(value: Any) -> Any:
    """A model's output can hold lone surrogates, which UTF-8 cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")) if value else value


def _encode_channel(values: np.ndarray) -> list[Any] | FixedPointChannel:
    """Return a lossless stored form of a channel."""
    if values.ndim > 2 and values.dtype == np.float64 and values.size and np.abs(values).max() < MAX_FIXED_POINT_VALUE:
        thousandths = np.rint(values * 1000)
        if np.array_equal(thousandths / 1000, values):
            return FixedPointChannel(list(values.shape), thousandths.astype(np.int64).ravel().tolist())
    return values.tolist()


def decode_channel(stored: list[Any] | FixedPointChannel) -> np.ndarray:
    """Return the values of a channel of a `StoredRecord`."""
    if isinstance(stored, FixedPointChannel):
        return np.array(stored.thousandths).reshape(stored.shape) / 1000
    return np.array(stored)


def _compress_commands(commands: np.ndarray) -> list[Any]:
    """Run-length encode (N, 4) commands as rows of a step and the command that starts there."""
    rounded = commands.clip(-MAX_STORED_COMMAND, MAX_STORED_COMMAND).round(COMMAND_DECIMALS) + 0.0  # no negative zero
    is_changed = np.ones(len(rounded), bool)
    is_changed[1:] = (rounded[1:] != rounded[:-1]).any(axis=1)
    (change_steps,) = is_changed.nonzero()
    return list(zip(change_steps.tolist(), *rounded[change_steps].T.tolist(), strict=True))


def _expand_commands(rows: list[Any], step_count: int) -> np.ndarray:
    table = np.array(rows, float)
    row_indices = np.searchsorted(table[:, 0], np.arange(step_count), "right") - 1
    return table[row_indices, 1:]
