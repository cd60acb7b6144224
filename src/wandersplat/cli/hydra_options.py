"""Hydra's command-line options."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from wandersplat.configs import CONFIG_DIRECTORY_VARIABLE, CONFIG_NAME_KEY

ConfigName = Annotated[
    str | None,
    typer.Option("--config-name", "-cn", metavar="NAME", help="Read config keys from configs/benchmark/NAME.yaml."),
]
ConfigDirectory = Annotated[
    Path | None,
    typer.Option(
        *("--config-dir", "-cd", "--config-path", "-cp"),
        metavar="DIR",
        help="Search DIR first for NAME.yaml and policy/NAME.yaml.",
    ),
]
ConfigSection = Annotated[Literal["job"] | None, typer.Option("--cfg", "-c", help="Print the config, and exit.")]
Multirun = Annotated[
    bool, typer.Option("--multirun", "-m", help="Run each combination of values, as in policy=random,oracle seed=1,2.")
]


def apply_config_options(overrides: list[str] | None, name: str | None, directory: Path | None) -> list[str]:
    """Return `overrides` with the config name, and export the directory, which worker processes search too."""
    if directory is not None:
        os.environ[CONFIG_DIRECTORY_VARIABLE] = str(directory)
    return [*([] if name is None else [f"{CONFIG_NAME_KEY}={name}"]), *(overrides or [])]
