"""Detection and stopping of active runs. Both go through files, so no unrelated process can be signalled."""

import math
import time
import uuid
from contextlib import suppress
from pathlib import Path

from wandersplat.utils.storage import write_text_atomically

HEARTBEAT_INTERVAL_S = 0.25
HEARTBEAT_TIMEOUT_S = 15.0
HEARTBEAT_DIRECTORY = "running"


class Heartbeat:
    """Periodically updates a file in a run directory, so that other processes can detect this run and stop it."""

    def __init__(self, run_path: Path) -> None:
        self.path = run_path / HEARTBEAT_DIRECTORY / f"{uuid.uuid4().hex}.alive"
        self._last_update_s = -math.inf

    def poll_stop_request(self) -> bool:
        """Update the heartbeat file if it is due, and return whether this run has been asked to stop."""
        if time.monotonic() - self._last_update_s < HEARTBEAT_INTERVAL_S:
            return False
        self._last_update_s = time.monotonic()
        write_text_atomically(self.path, "")
        return self.path.with_suffix(".stop").exists()

    def close(self) -> None:
        """Remove this run's files."""
        with suppress(OSError):  # The directory may hold the files of other runs.
            self.path.unlink(missing_ok=True)
            self.path.with_suffix(".stop").unlink(missing_ok=True)
            self.path.parent.rmdir()


def find_active_heartbeats(run_path: Path) -> list[Path]:
    """Return the heartbeat files that were updated within `HEARTBEAT_TIMEOUT_S`."""
    active_paths = []
    for path in _list_heartbeats(run_path):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime < HEARTBEAT_TIMEOUT_S:
                active_paths.append(path)
    return active_paths


def stop_runs(run_path: Path) -> tuple[int, int]:
    """Ask every run in a directory to stop, and wait for at most `HEARTBEAT_TIMEOUT_S`.

    Returns:
        The number of runs that were active, and the number of those that have stopped.
    """
    active_paths = find_active_heartbeats(run_path)
    for path in _list_heartbeats(run_path):  # A run with a stale heartbeat may only be busy.
        with suppress(FileNotFoundError):
            path.with_suffix(".stop").touch()
    deadline_s = time.monotonic() + HEARTBEAT_TIMEOUT_S
    while any(path.exists() for path in active_paths) and time.monotonic() < deadline_s:
        time.sleep(0.1)
    return len(active_paths), sum(not path.exists() for path in active_paths)


def _list_heartbeats(run_path: Path) -> list[Path]:
    return list(run_path.glob(f"{HEARTBEAT_DIRECTORY}/[!.]*.alive"))
