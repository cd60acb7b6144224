"""The exception for errors that users can correct, and helpers for error messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

OUT_OF_MEMORY_MARKERS = ("out of memory", "allocate memory", "alloc_failed")


class InputError(ValueError):
    """A file, argument or config field is invalid. The message is one line: the input, the cause and the fix."""


class FieldError(InputError):
    """One field of a dataclass is invalid. `parse_config` replaces `prefix` by the dotted path of that config."""

    def __init__(self, prefix: str, name: str, value: object, reason: str) -> None:
        super().__init__(prefix, name, value, reason)

    def __str__(self) -> str:
        prefix, name, value, reason = self.args
        return f"{prefix}.{name} is {value!r}; {reason}."


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports exhausted host or GPU memory. PyTorch raises `RuntimeError` for both."""
    message = str(error).lower()
    return isinstance(error, MemoryError) or any(marker in message for marker in OUT_OF_MEMORY_MARKERS)


def explain_out_of_memory(error: BaseException) -> str | None:
    """Return advice for the user if `error` reports exhausted memory, and otherwise None."""
    if not is_out_of_memory(error):
        return None
    return "out of memory: lower runner.num_envs, runner.scene_memory_gb, the image size or the policy's context_size"


def escape_control_characters(text: str) -> str:
    """Return `text` with unprintable characters as Python escapes, so that it cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return "Did you mean X?" for the known name that is nearest to a mistyped one, or "" if none is near.

    Args:
        name: The mistyped name, which may be a dotted key. A correct last component under another parent is near.
        known_names: The valid names.
    """
    known_names = list(known_names)
    same_leaf_names = [known for known in known_names if known.rpartition(".")[2] == name.rpartition(".")[2]]
    matches = difflib.get_close_matches(name, same_leaf_names or known_names, n=1, cutoff=0 if same_leaf_names else 0.7)
    return f"Did you mean {matches[0]}?" if matches else ""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block into an `InputError` that names the pip extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed: run `pip install 'wandersplat[{extra}]'`") from error
