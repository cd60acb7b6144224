"""Logging of training metrics to Weights & Biases."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wandersplat.utils.errors import InputError, require_extra

type MetricsCallback = Callable[[Mapping[str, float], int], None]
"""Receives metrics by name, and the number of time steps that they were measured at."""

# Only the metrics and the config are logged: no console output, source, package list or description of the machine.
_PRIVATE_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "x_stats_coreweave_metadata_base_url": "http://127.0.0.1:0",  # The default is a cloud's metadata service.
}


@contextmanager
def open_wandb_run(project: str | None, directory: Path, name: str, config: Any) -> Iterator[MetricsCallback]:
    """Start a run, and yield a function that logs to it. The `WANDB_` variables select the account and the mode.

    Args:
        project: The project. With None, nothing is imported or logged.
        directory: Receives the directory `wandb`.
        name: The name of the run.
        config: A JSON mapping, which must hold no credential.

    Raises:
        InputError: If the library is missing, or it cannot start the run.
    """
    if project is None:
        yield lambda metrics, step_count: None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # The library's telemetry has no other switch.
    with require_extra("wandb"):
        import wandb

    try:
        settings = wandb.Settings(**_PRIVATE_SETTINGS)
        run = wandb.init(
            project=project, dir=directory, name=name, config=config, settings=settings, reinit="create_new"
        )
    except wandb.Error as error:
        raise InputError(f"Cannot log to the W&B project {project!r}: {error}") from error
    with run:
        yield lambda metrics, step_count: run.log(dict(metrics), step=step_count)
