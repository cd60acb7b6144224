"""Parsers that extract discrete actions from a model's output. They return None if it is unparsable."""

import json
import re

from wandersplat.policies.base import Step

CLOSING_TAG = "</action>"
BAE_ACTION_COUNT = 6
_OPENING_TAG_PATTERN = re.compile("<action>", re.IGNORECASE)
_CLOSING_TAG_PATTERN = re.compile(CLOSING_TAG, re.IGNORECASE)
_BAE_ACTION_NAMES = {"STOP": Step.STOP, "FWD": Step.FORWARD, "LEFT": Step.LEFT, "RIGHT": Step.RIGHT}
_ACTION_WORD_PATTERN = re.compile(r"\b(?:forward|left|right|stop)\b")


def parse_bae_output(text: str) -> list[Step] | None:
    """Parse a reply as GN0 does.

    There are two candidates: the first action tag in the `vlnce` string of the reply's first JSON object, and then
    the first action tag of the whole reply. The first candidate with exactly six valid items is the result.

    Args:
        text: The model's reply.

    Returns:
        Six actions, or None if neither candidate is valid.
    """
    return _parse_first_tag(_extract_vlnce_field(text)) or _parse_first_tag(text)


def is_bae_output_final(prefix: str) -> bool:
    """Return whether generation can stop, because no continuation of `prefix` changes the parsed actions.

    A closing tag is not sufficient, because a JSON object that ends later takes precedence over the first tag.
    """
    json_text = _extract_json_text(prefix)
    if not json_text:
        return False
    return _parse_first_tag(_extract_vlnce_field(prefix)) is not None or _extract_first_tag(prefix) is not None


def parse_action_word(text: str) -> list[Step] | None:
    """Return the one action that `text` names as forward, left, right or stop. None if it names none or several."""
    words = set(_ACTION_WORD_PATTERN.findall(text.lower()))
    return [Step[words.pop().upper()]] if len(words) == 1 else None


def _extract_json_text(text: str) -> str:
    """Return the text from the first opening brace to the next closing brace, so a nested object is truncated."""
    start_index = text.find("{")
    end_index = text.find("}", start_index) if start_index >= 0 else -1
    return text[start_index : end_index + 1] if end_index >= 0 else ""


def _extract_vlnce_field(text: str) -> str:
    try:
        value = json.loads(_extract_json_text(text)).get("vlnce")
    except (ValueError, RecursionError):
        return ""
    return value if isinstance(value, str) else ""


def _extract_first_tag(text: str) -> str | None:
    opening = _OPENING_TAG_PATTERN.search(text)
    closing = opening and _CLOSING_TAG_PATTERN.search(text, opening.end())
    return text[opening.end() : closing.start()] if opening and closing else None


def _parse_first_tag(text: str) -> list[Step] | None:
    items = (_extract_first_tag(text) or "").split(",")
    if len(items) != BAE_ACTION_COUNT:
        return None
    try:
        return [_parse_item(item.strip()) for item in items]
    except ValueError:
        return None


def _parse_item(item: str) -> Step:
    """Parse a name, optionally in one pair of angle brackets, or an integer without them. Raises ValueError."""
    name = item[1:-1].strip() if item.startswith("<") and item.endswith(">") else item
    if name.upper() in _BAE_ACTION_NAMES:
        return _BAE_ACTION_NAMES[name.upper()]
    return Step(int(item))
