"""The `gn0` scoring: GN0's metrics and log fields, as pure functions of a stored `Gn0Result`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

POLICY_STOP_REASON = "policy_discrete_stop"
STALL_STOP_REASON = "distance_to_goal_unchanged"
ENVIRONMENT_LIMIT_REASON = "environment_done"
EVALUATION_LIMIT_REASON = "evaluation_step_limit"


class Gn0Result(msgspec.Struct, frozen=True, kw_only=True):
    """An episode as GN0 would have executed and measured it. It does not depend on the success distance.

    GN0's episode can end earlier than the recorded trajectory, and differs from it entirely if the start is blocked.
    Distances are GN0's goal distances in metres, or None where there is no path.

    Attributes:
        start_distance_m: Distance before the first action.
        final_distance_m: Distance after the last action.
        min_distance_m: Minimum distance over all states, the start included.
        path_length_m: Sum of the displacements.
        stop_issued: Whether the last action was STOP, either the policy's or a forced one.
        stop_reason: Value of the key `stop` in GN0's log.
        action_count: Number of actions, STOP included. None for a record that stores only distances.
        final_pose: World x and y in metres, and heading in radians. None for a record that stores only distances.
    """

    start_distance_m: float | None
    final_distance_m: float | None
    min_distance_m: float | None
    path_length_m: float
    stop_issued: bool
    stop_reason: str
    action_count: int | None = None
    final_pose: tuple[float, float, float] | None = None


class Gn0Scores(NamedTuple):
    """TL, NE, OS, SR and SPL of one episode, under the keys of GN0's log.

    Where there is no path, `distance_to_goal` is infinite and `spl` is NaN. GN0 averages both as 0.
    """

    path_length: float
    distance_to_goal: float
    oracle_success: float
    success: float
    spl: float


def compute_gn0_scores(result: Gn0Result, success_distance_m: float) -> Gn0Scores:
    """Compute GN0's five metrics. A forced STOP can succeed, and a final distance of exactly 0 fails.

    Args:
        result: The episode as GN0 would have measured it.
        success_distance_m: Exclusive upper bound on the goal distance of a success.
    """
    start_distance_m = _decode_distance(result.start_distance_m)
    final_distance_m = _decode_distance(result.final_distance_m)
    success = result.stop_issued and 0 < final_distance_m < success_distance_m
    if math.isinf(start_distance_m):
        spl = math.nan
    elif result.path_length_m > start_distance_m:
        spl = success * start_distance_m / result.path_length_m
    else:
        spl = float(success)
    return Gn0Scores(
        path_length=result.path_length_m,
        distance_to_goal=final_distance_m,
        oracle_success=float(_decode_distance(result.min_distance_m) < success_distance_m),
        success=float(success),
        spl=spl,
    )


def create_gn0_log(result: Gn0Result, session_id: str, success_distance_m: float) -> dict[str, Any]:
    """Return the fields of GN0's `log/ID.json`.

    As in GN0's logs, the values may include infinity and NaN, which `json.dumps` writes and msgspec does not.

    Args:
        result: The episode as GN0 would have measured it.
        session_id: `SCENE_EPISODE`.
        success_distance_m: Exclusive upper bound on the goal distance of a success.
    """
    return {
        **compute_gn0_scores(result, success_distance_m)._asdict(),
        "id": session_id,
        "status": "complete",
        "episode_complete": True,
        "stop": result.stop_reason,
    }


def restore_gn0_result(
    distances_m: Sequence[float | None], *, termination: str, path_length_m: float, policy_stop_reason: str | None
) -> Gn0Result:
    """Build the result of a record that stores only `gn0_distances_m`, so that it keeps the scores of its release.

    Args:
        distances_m: The start, final and minimum distance. None or infinity means that there is no path.
        termination: The record's termination.
        path_length_m: Length of the recorded trajectory.
        policy_stop_reason: The record's `stop` note, if it has one.
    """
    start_distance_m, final_distance_m, min_distance_m = map(encode_distance, distances_m)
    stop_reasons = {
        "stopped": policy_stop_reason or POLICY_STOP_REASON,
        "stuck": STALL_STOP_REASON,
        "frame_cap": ENVIRONMENT_LIMIT_REASON,
    }
    return Gn0Result(
        start_distance_m=start_distance_m,
        final_distance_m=final_distance_m,
        min_distance_m=min_distance_m,
        path_length_m=path_length_m,
        stop_issued=termination in ("stopped", "stuck", "unparsable"),
        stop_reason=stop_reasons.get(termination, termination),
    )


def encode_distance(distance_m: float | None) -> float | None:
    """Return a distance in the form that `Gn0Result` stores: None instead of infinity."""
    return None if distance_m is None or math.isinf(distance_m) else float(distance_m)


def _decode_distance(distance_m: float | None) -> float:
    return math.inf if distance_m is None else distance_m
