"""Parses Hydra overrides. Ids and paths are taken as typed: Hydra reads `1_839920` as a number and rejects `café`."""

from dataclasses import dataclass
from typing import Any, Literal

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from wandersplat.configs import CONFIG_NAME_KEY
from wandersplat.utils.errors import InputError

TEXT_KEYS = frozenset(
    {
        *("policy", "policy_tag", "policy.checkpoint", "scene_id", "scene_list", "exp_config", "robot"),
        CONFIG_NAME_KEY,
        *("env.scene", "env.usd_path", "env.episodes_json"),
        *("dataset.split", "dataset.scenes_dir", "dataset.instruction_column"),
        *("output.dir", "train.save_dir", "train.resume_from", "dagger.output_root"),
    }
)


@dataclass(frozen=True)
class Override:
    """One change to a config.

    Attributes:
        key: The dotted key, without a prefix.
        value: The typed value. A string may hold interpolations.
        operation: `set` for `KEY=VALUE`, `add` for `+KEY=VALUE` and `++KEY=VALUE`, and `delete` for `~KEY`.
        text: The override in Hydra's syntax.
    """

    key: str
    value: Any = None
    operation: Literal["set", "add", "delete"] = "set"
    text: str = ""

    @property
    def selects_group(self) -> bool:
        """Whether it selects a file of a config group below the policy's, as in `policy/model=small`."""
        return "/" in self.key or "@" in self.key


def parse_override(text: str) -> Override:
    """Parse a command-line argument. A value that is not one value in Hydra's grammar is a string.

    Raises:
        InputError: If `text` is not of the form `KEY=VALUE` or `~KEY`.
    """
    prefixed_key, separator, value_text = text.partition("=")
    key = prefixed_key.lstrip("+~")
    if not key or not (separator or text.startswith("~")):
        raise InputError(f"{text!r} is not a config override. Write KEY=VALUE, and quote a value that has spaces.")

    is_quoted = is_quoted_text(value_text)
    parsed = _parse_with_hydra(text) if is_quoted or key not in TEXT_KEYS or not separator else None
    if parsed is None:
        text = f"{prefixed_key}={QuotedString(value_text, Quote.single).with_quotes()}"
        parsed = _parse_with_hydra(text)
    if parsed is None:
        raise InputError(f"{key!r} is not a config key. A key is dotted names, such as runner.num_envs.")
    if parsed.is_delete():
        return Override(key, operation="delete", text=text)
    return Override(key, parsed.value(), "add" if text.startswith("+") else "set", text)


def is_quoted_text(text: str) -> bool:
    """Return whether `text` starts and ends with the same quotation mark."""
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _parse_with_hydra(text: str) -> HydraOverride | None:
    try:
        (parsed,) = OverridesParser.create().parse_overrides([text])
    except HydraException:
        return None
    return None if parsed.is_sweep_override() else parsed
