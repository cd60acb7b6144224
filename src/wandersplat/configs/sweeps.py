"""Expands Hydra's sweep overrides, such as `seed=1,2` and `seed=range(3)`, into the overrides of each run."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from urllib.parse import quote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from wandersplat.configs.hydra_frontend import list_policy_files
from wandersplat.configs.overrides import TEXT_KEYS, is_quoted_text
from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError

MAX_RUN_COUNT = 1000
MAX_NAME_LENGTH = 120
DIGEST_LENGTH = 10
SWEEP_FUNCTIONS = ("choice(", "range(", "glob(", "sort(", "shuffle(", "interval(")


@dataclass(frozen=True)
class SweepRun:
    """One combination of a sweep's values.

    Attributes:
        overrides: All its overrides, in the order of the command line.
        swept_overrides: Those that come from a sweep, sorted and without a `+` prefix.
    """

    overrides: tuple[str, ...]
    swept_overrides: tuple[str, ...]

    def format_label(self) -> str:
        """Return the swept overrides, without the credentials that resolving the config has registered."""
        return redact_text(",".join(self.swept_overrides))

    def format_directory_name(self) -> str:
        """Return one path component that depends only on the swept values, so that a larger sweep resumes the run."""
        text = ",".join(self.swept_overrides)
        name = quote(self.format_label(), safe="=,")
        if len(name) <= MAX_NAME_LENGTH and text == self.format_label():
            return name
        return f"{name[:MAX_NAME_LENGTH]}-{hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]}"


def expand_sweeps(overrides: Sequence[str]) -> list[SweepRun]:
    """Return the Cartesian product of the sweeps in `overrides`. The last one varies fastest, as in Hydra.

    Raises:
        InputError: If a sweep is empty, continuous or overridden, or there are more than `MAX_RUN_COUNT` runs.
    """
    sweeps = [list_sweep_overrides(text) for text in overrides]
    keys = [text.partition("=")[0].lstrip("+~") for text in overrides]
    for key, sweep in zip(keys, sweeps, strict=True):
        if sweep and keys.count(key) > 1:  # The later value would apply, and the runs would have the wrong labels.
            raise InputError(f"The config key {key} is swept and is also set by another override. Remove one.")
    if math.prod(len(sweep) for sweep in sweeps if sweep) > MAX_RUN_COUNT:
        raise InputError(f"The sweep has more than {MAX_RUN_COUNT:,} runs. Give fewer values.")
    runs = []
    for texts in product(*(sweep or [text] for text, sweep in zip(overrides, sweeps, strict=True))):
        swept_texts = [text.lstrip("+") for text, sweep in zip(texts, sweeps, strict=True) if sweep]
        runs.append(SweepRun(texts, tuple(sorted(swept_texts))))
    return runs


def list_sweep_overrides(text: str) -> list[str] | None:
    """Return one override for each distinct value of a sweep, or None if `text` is not a sweep.

    Raises:
        InputError: If the sweep is empty or continuous.
    """
    prefixed_key, _, value_text = text.partition("=")
    key = prefixed_key.lstrip("+")
    if key == "output.dir":  # It is the parent of the runs' directories.
        return None
    values: Iterable[str] | None
    # Ids and paths are taken as typed, so Hydra's parser sees them only if the user has used its syntax.
    if key in TEXT_KEYS and not is_quoted_text(value_text) and not value_text.startswith(SWEEP_FUNCTIONS):
        values = [value.strip() for value in value_text.split(",")] if "," in value_text else None
    else:
        values = _list_hydra_values(key, text)
    if values is None:
        return None
    values = [value for value in dict.fromkeys(islice(values, MAX_RUN_COUNT + 1)) if value]
    if not values:
        raise InputError(f"The sweep over {key} has no values.")
    return [f"{prefixed_key}={value}" for value in values]


def _list_hydra_values(key: str, text: str) -> Iterable[str] | None:
    try:
        (parsed,) = OverridesParser.create().parse_overrides([text])
    except HydraException:
        return None
    if not parsed.is_sweep_override():
        return None
    sweep = parsed.value()
    if isinstance(sweep, Glob) and key == "policy":
        return sweep.filter(sorted(list_policy_files()))
    if isinstance(sweep, Glob) or parsed.is_interval_sweep():
        raise InputError(f"The sweep over {key} needs a list of values, choice(...) or range(...).")
    return parsed.sweep_string_iterator()
