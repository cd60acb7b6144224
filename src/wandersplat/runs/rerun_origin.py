"""`rerun.json`, which states the run that a rerun was made from. It affects neither scores nor resuming."""

from collections.abc import Sequence

import msgspec

from wandersplat.runs.run_directory import RunDirectory
from wandersplat.utils.credentials import redact_credentials, redact_text

ORIGIN_NAME = "rerun.json"


class RerunOrigin(msgspec.Struct, frozen=True, kw_only=True):
    """The arguments of a rerun.

    Attributes:
        source_name: Name of the source run's directory.
        episode_selector: The selector of its episodes.
        overrides: The KEY=VALUE arguments, without credentials.
    """

    source_name: str
    episode_selector: str
    overrides: list[str]


def write_rerun_origin(
    directory: RunDirectory, source: RunDirectory, episode_selector: str, overrides: Sequence[str]
) -> None:
    """Store the origin of the run in `directory`, unless it has one or has not started."""
    if directory.read_header() is not None:
        origin = RerunOrigin(
            source_name=source.path.resolve().name,
            episode_selector=episode_selector,
            overrides=[_redact_override(override) for override in overrides],
        )
        directory.create_file(ORIGIN_NAME, origin)


def read_rerun_origin(directory: RunDirectory) -> RerunOrigin | None:
    """Return the stored origin, or None if the run is not a rerun."""
    return directory.read_file(ORIGIN_NAME, RerunOrigin)


def _redact_override(override: str) -> str:
    key, separator, value = override.partition("=")
    name = key.rpartition(".")[2]
    return redact_text(f"{key}{separator}{redact_credentials({name: value})[name]}")
