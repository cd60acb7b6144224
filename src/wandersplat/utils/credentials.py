"""Removal of credentials from values that are stored, sent or printed.

A hidden value is no part of a policy's identity, so hiding too much would let a changed policy resume. A value is
therefore classified by the words of its key, and by its own form only where the key is ambiguous.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "(hidden)"
MAX_DEPTH = 100
# Shorter secrets are removed only under their own keys, because they also occur in unrelated text by chance.
MIN_SECRET_LENGTH_IN_MESSAGES = 4
MIN_SECRET_LENGTH_IN_VALUES = 8

# The keys of these tables in a policy's identity are file names, such as `secret_door.py`, which name no credential.
_DIGEST_TABLE_KEYS = ("policy_files", "policy_digests")
_PLACEHOLDER = "VALUE"  # Error messages give advice such as "Set policy.api_key=VALUE."

_WORD = re.compile(r"[A-Z]+s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL_WORD = re.compile(r".*(password|passwd|passphrase|secret|credential|authori[sz]ation|cookie)s?|bearer|jwt")
_CREDENTIAL_LAST_WORD = re.compile(r"o?auth|authentication|creds|pass|pwd?|pat|psk")
_KEY_WORD = re.compile(r"(.*?)(key|token)s?")
# A key such as `auth_type` or `api_key_name` describes a credential and does not hold it.
_DESCRIPTION_WORD = re.compile(
    r"mode|type|method|policy|scheme|name|length|count|limit|budget|size|url|endpoint|env|var|prefix|format"
)
_ENCODING_WORD = re.compile(r"value|str|string|header|file|path|json|base|b|hex")
_CREDENTIAL_QUALIFIER = re.compile(
    r"x?api|access|o?auth|private|license|licence|signing|encryption|subscription|refresh|security|csrf|xsrf|ssh|app"
    r"|client|consumer|account|service|admin|master|login|bot|hf|hub|face|huggingface|openai|ai|anthropic|claude|gemini"
    r"|google|azure|aws|gcp|github|gh|gitlab|wandb|slack|vault|ngc|groq|cohere|mistral|openrouter|replicate|together"
)
_DATA_QUALIFIER = re.compile(
    r"stop|eos|bos|eot|pad|unk|sep|cls|mask|start|end|begin|max|min|num|n|new|special|action|answer|image|img|video"
    r"|vision|rgb|depth|obs|observation|state|goal|text|prompt|instruction|input|output|label|camera|sort|dict|cache"
)
_IDENTIFIER = re.compile(r"[A-Za-z]{1,14}\d{0,3}(?:[._/](?:[A-Za-z]{1,14}\d{0,3}|\d{1,3}))*")

# In each pattern, the group `secret` is replaced.
_SECRET_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]{0,256}:(?!\d+/)(?P<secret>[^\s@]{1,512}(?:@[^\s/@]{0,256}){0,8})@",
        r"://(?P<secret>[^\s/:@]{1,512})@",
        r"^[\w.-]{1,256}:(?P<secret>[^\s/]{1,512})@(?!sha256:)[\w.-]+(?::\d+)?(?:/|$)",
        r"(?i)[?&](?:key|sig|code|[\w-]{0,32}signature)=(?P<secret>[^\s&#'\"]+)",
        r"\bBearer +(?P<secret>[\w.~+/=-]{6,})",
        r"(?i)\b(?:authorization|cookie): *(?P<secret>[^\n'\"]+)",
        r"(?<![\w/.-])(?P<secret>sk-[\w-]{20,}|(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})",
        r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})",
        r"(?P<secret>-----BEGIN [A-Z ]{0,32}PRIVATE KEY-----[\s\S]*)",
    )
)
# In these, it is replaced if the group `key` names a credential.
_ASSIGNMENT_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?<![\w-])(?P<key>[\w-]{1,64})=(?=['\"]?(?P<secret>[^\s&;'\"]{1,4096}))",
        r"['\"](?P<key>[\w-]{1,64})['\"]: *['\"](?P<secret>[^'\"]{1,4096})",
        r"(?<!\S)--(?P<key>[\w-]{1,64}) +(?P<secret>[^\s-]\S*)",
        r"(?:^|(?<=['\"]))(?P<key>[\w-]{1,64}): *(?P<secret>[^\s'\"]{1,4096})(?:$|['\"])",
    )
)

_registered_secrets: set[str] = set()


def is_credential(key: object, value: Any) -> bool:
    """Return whether the config field, header or variable named `key` holds a credential.

    Args:
        key: The name, in any case and with any separators.
        value: Its value. This decides where the name alone is ambiguous, as in `robot_token` or `robot_key`.
    """
    if value is None or isinstance(value, bool | float) or (isinstance(value, Mapping) and "_target_" in value):
        return False
    words = [word.lower() for word in _WORD.findall(str(key))]
    while len(words) > 1 and _ENCODING_WORD.fullmatch(words[-1]):
        words.pop()
    if not words or _DESCRIPTION_WORD.fullmatch(words[-1]):
        return False
    if _CREDENTIAL_WORD.fullmatch(words[-1]):
        return True
    if isinstance(value, int):
        return len(str(value)) >= 6 and _has_credential_qualifier(words)
    if any(_CREDENTIAL_WORD.fullmatch(word) for word in words) or _has_credential_qualifier(words):
        return True
    if words == ["token"] or words[-2:] in (["session", "token"], ["id", "token"]):
        return not str(value).startswith(("<", "["))
    if _CREDENTIAL_LAST_WORD.fullmatch(words[-1]):
        return len(words) == 1 or words[-1] != "pass" or _looks_random(value)
    key_match = _KEY_WORD.fullmatch(words[-1])
    if key_match is None:
        return False
    qualifier = key_match[1] or "".join(words[-2:-1])
    return not _DATA_QUALIFIER.fullmatch(qualifier) and _looks_random(value)


def redact_credentials(value: Any) -> Any:
    """Return a copy of a JSON-like value in which every credential is replaced by `HIDDEN`. It is idempotent.

    This covers nested mappings and lists, name-value pairs, credentials inside strings such as URLs, and the values
    that `register_secrets` was given.
    """
    return _redact_value(value, set(), depth=0)


def redact_text(text: str) -> str:
    """Return an error message or a log line without the credentials in it."""
    return _redact_string(text, set(), MIN_SECRET_LENGTH_IN_MESSAGES)


def find_secrets(value: Any) -> set[str]:
    """Return the strings that `redact_credentials` removes from `value` because of their keys or their form."""
    secrets: set[str] = set()
    _redact_value(value, secrets, depth=0)
    return secrets - {HIDDEN, ""}


def register_secrets(secrets: Iterable[str]) -> None:
    """Make this process redact `secrets` wherever they occur, such as in the message of a policy's exception."""
    _registered_secrets.update(secrets)


def _has_credential_qualifier(words: list[str]) -> bool:
    """Return whether the words contain a pair such as `api key` or `hftoken`."""
    for index, word in enumerate(words):
        key_match = _KEY_WORD.fullmatch(word)
        if key_match and _CREDENTIAL_QUALIFIER.fullmatch(key_match[1] or "".join(words[index - 1 : index])):
            return True
    return False


def _looks_random(value: Any) -> bool:
    """Return whether `value` looks like a generated string, and not like a word, a field name or a model's token."""
    if isinstance(value, list | tuple):
        return any(isinstance(item, str) and _looks_random(item) for item in value)
    if not isinstance(value, str) or len(value) < 6 or re.search(r"[\s<>\[\]{}]", value):
        return False
    return not _IDENTIFIER.fullmatch(value)


def _redact_value(value: Any, secrets: set[str], depth: int) -> Any:
    if depth > MAX_DEPTH:
        return HIDDEN
    if isinstance(value, str):
        return _redact_string(value, secrets, MIN_SECRET_LENGTH_IN_VALUES)
    if isinstance(value, Mapping):
        redacted = {}
        for key, item in value.items():
            if key in _DIGEST_TABLE_KEYS and _is_digest_table(item):
                redacted[key] = dict(item)
                continue
            name = value.get("name", value.get("key", key)) if key == "value" else key
            redacted[_redact_value(key, secrets, depth + 1)] = _redact_field(name, item, secrets, depth + 1)
        return redacted
    if isinstance(value, list | tuple):
        items = [
            _redact_field(_get_item_name(value, index), item, secrets, depth + 1) for index, item in enumerate(value)
        ]
        return items if isinstance(value, list) else tuple(items)
    return value


def _is_digest_table(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(digest, str) and re.fullmatch(r"([0-9a-f]{8}|[0-9a-f]{32})?", digest) for digest in value.values()
    )


def _get_item_name(items: list[Any] | tuple[Any, ...], index: int) -> str:
    """Return the preceding item if it is a command-line flag or the name in a header pair, and otherwise ""."""
    previous = items[index - 1] if index > 0 else None
    if not isinstance(previous, str) or not re.fullmatch(r"[\w-]+", previous):
        return ""
    is_header_name = len(items) == 2 and re.search(r"(?i)[_-]|^(authorization|cookie|password)$", previous)
    return previous if previous.startswith("--") or is_header_name else ""


def _redact_field(name: object, value: Any, secrets: set[str], depth: int) -> Any:
    if not name or not is_credential(name, value):
        return _redact_value(value, secrets, depth)
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Mapping):
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)
        elif isinstance(item, str | int) and not isinstance(item, bool):
            secrets.add(str(item))
            secrets.add(str(item).rpartition(" ")[2])  # A header value starts with its scheme.
    return HIDDEN


def _redact_string(text: str, secrets: set[str], min_secret_length: int) -> str:
    for pattern in (*_SECRET_PATTERNS, *_ASSIGNMENT_PATTERNS):
        pieces = []
        end = 0
        for match in pattern.finditer(text):
            is_secret = "key" not in pattern.groupindex or is_credential(match["key"], match["secret"])
            if is_secret and match.start("secret") >= end and match["secret"].rstrip(".,") != _PLACEHOLDER:
                secrets.add(match["secret"])
                pieces += [text[end : match.start("secret")], HIDDEN]
                end = match.end("secret")
        text = "".join(pieces) + text[end:]
    for secret in sorted(_registered_secrets, key=len, reverse=True):
        if len(secret) >= min_secret_length:
            text = text.replace(secret, HIDDEN)
    return text
