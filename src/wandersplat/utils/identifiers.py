"""Scene and episode ids as file names, so that no id can escape its directory."""

from urllib.parse import quote

from wandersplat.utils.errors import InputError

MAX_NAME_BYTES = 200


def validate_scene_id(scene_id: str) -> None:
    """Raise `InputError` unless `scene_id` is usable as a directory name on every platform."""
    is_plain_name = (
        scene_id.isprintable() and not set(scene_id) & set("/\\:") and len(scene_id.encode()) <= MAX_NAME_BYTES
    )
    if scene_id.strip() in ("", ".", "..") or not is_plain_name:
        raise InputError(f"scene_id is {scene_id!r}, which is not a valid directory name: use an id without / \\ or :")


def encode_file_name(identifier: int | str) -> str:
    """Return an id as a percent-encoded file name that is not hidden.

    Raises:
        InputError: If the name would be longer than `MAX_NAME_BYTES`.
    """
    name = quote(str(identifier), safe="")
    if len(name) > MAX_NAME_BYTES:
        raise InputError(f"the id {str(identifier)[:40]}... is too long for a file name: shorten it")
    return "%2E" + name[1:] if name.startswith(".") else name
