"""Termination codes. They are plain integers, so that kernels and NumPy use them without conversion."""

from wandersplat.runs.records import Termination

RUNNING = 0
GOAL_REACHED = 1
STOPPED = 2
STUCK = 3
FRAME_CAP = 4

TERMINATION_NAMES: dict[int, Termination] = {
    GOAL_REACHED: "goal_reached",
    STOPPED: "stopped",
    STUCK: "stuck",
    FRAME_CAP: "frame_cap",
}
