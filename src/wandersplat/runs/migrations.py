"""Validation of stored JSON against its schema, and migration from earlier format versions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from wandersplat.runs.header import FORMAT_VERSION
from wandersplat.utils.errors import InputError

# For each earlier version, a pure function from a document of that version to one of the next version.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}


def convert_stored_json(content: Any, schema: Any, path: str | Path) -> Any:
    """Convert parsed JSON to an instance of the type `schema`.

    Raises:
        InputError: If `content` does not match. The message names the file `path` and the field.
    """
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: schema validation failed: {str(error)[:300]}. Restore the file.") from None


class _VersionedDocument(msgspec.Struct):
    format_version: int


def migrate_document(content: Any, path: Path) -> dict[str, Any]:
    """Return the content of a `run.json` or a results file in the current format. The file is not changed.

    Raises:
        InputError: If the document has no format version, or a newer one than this release supports.
    """
    version = convert_stored_json(content, _VersionedDocument, path).format_version
    if version != FORMAT_VERSION and version not in MIGRATIONS:
        raise InputError(
            f"{path}: format_version is {version}; the maximum supported is {FORMAT_VERSION}. "
            "To read a newer file, upgrade Wandersplat."
        )
    for source_version in range(version, FORMAT_VERSION):
        content = MIGRATIONS[source_version](content) | {"format_version": source_version + 1}
    return content
