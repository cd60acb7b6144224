"""The exit codes of the `wandersplat` command."""

from enum import IntEnum


class ExitCode(IntEnum):
    """docs/benchmark.md lists these."""

    SUCCESS = 0
    POLICY_ERROR = 1
    INPUT_ERROR = 2
    INCOMPLETE = 3
    INTERRUPTED = 130
