"""Conversion of pose deltas into the rows that GN0's client executes."""

import cmath
import math

import numpy as np

from wandersplat.policies.remote.gn0_actions import ChunkConfig

# GN0's client reads a row as a stop if no magnitude exceeds its epsilon. The margin covers rounding to float32.
STOP_THRESHOLD = 1.001 * ChunkConfig.stop_eps
WAIT_TURN_RAD = 2 * ChunkConfig.stop_eps


class DeltaEncoder:
    """Encodes the delta chunks of one episode so that no row is read as a stop unless the policy stops.

    The protocol has no action for waiting, so a near-zero row is sent with a small turn. Later rows compensate for
    it, and the heading error never exceeds `WAIT_TURN_RAD`.

    Attributes:
        heading_error_rad: The client's heading minus the heading that the policy commanded.
    """

    def __init__(self) -> None:
        self.heading_error_rad = 0.0
        self._errors_after_rows_rad: list[float] = []

    def encode_chunk(self, deltas: np.ndarray, *, then_stop: bool) -> np.ndarray:
        """Convert a chunk.

        Args:
            deltas: (K, 3) rows of forward m, left m and rad, each in the body frame before its step.
            then_stop: Whether to append a stop row.

        Returns:
            (K, 3) or (K + 1, 3) rows, with translations in the client's body frame at the start of the chunk.
        """
        rows = np.zeros((len(deltas) + then_stop, 3))
        error_rad = self.heading_error_rad
        commanded_heading_rad = -error_rad
        self._errors_after_rows_rad = []
        for index, (forward_m, left_m, turn_rad) in enumerate(deltas.tolist()):
            translation_m = complex(forward_m, left_m) * cmath.rect(1, commanded_heading_rad)
            correcting_turn_rad = turn_rad - error_rad
            sent_turn_rad = correcting_turn_rad
            if max(abs(translation_m.real), abs(translation_m.imag), abs(sent_turn_rad)) <= STOP_THRESHOLD:
                sent_turn_rad = math.copysign(WAIT_TURN_RAD, correcting_turn_rad)
            rows[index] = (translation_m.real, translation_m.imag, sent_turn_rad)
            error_rad = sent_turn_rad - correcting_turn_rad
            commanded_heading_rad += turn_rad
            self._errors_after_rows_rad.append(error_rad)
        return rows

    def record_executed_rows(self, row_count: int) -> None:
        """Update the heading error after the client has executed `row_count` rows of the latest chunk."""
        executed_errors_rad = self._errors_after_rows_rad[:row_count]
        if executed_errors_rad:
            self.heading_error_rad = executed_errors_rad[-1]
        self._errors_after_rows_rad = []
