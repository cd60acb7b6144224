"""Opening of data files, detection of their type from their content, and errors that name the file."""

import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wandersplat.utils.errors import InputError

CORRUPT_FILE_ADVICE = "Download or export it again."
MAX_COMPRESSION_RATIO = 50  # Real scenes have a ratio below ten.
MIN_DECOMPRESSION_LIMIT_BYTES = 64 << 20
MAX_TEXT_BYTES = 16 << 20

# Each file type is a description that error messages can quote.
PLY = "a PLY file"
ZIP = "a ZIP archive, such as a USDZ scene"
JSON = "JSON text"
SPZ = "an SPZ file, or other gzip data"
GLB = "a binary glTF file"
USD_LAYER = "a USD layer without its package"

_SIGNATURE_SEARCH_BYTES = 1024
_SIGNATURE_BY_TYPE = {
    PLY: rb"ply\s",
    ZIP: rb"PK(\x03\x04|\x05\x06)",
    JSON: rb'(\xef\xbb\xbf)?\s*[{\[]\s*["{\]}]',
    SPZ: rb"NGSP|\x1f\x8b\x08",
    GLB: rb"glTF",
    USD_LAYER: rb"(\xef\xbb\xbf)?#usda |PXR-USDC",
}
_GIT_LFS_SIGNATURE = rb"version https://git-lfs"
_WEB_PAGE_SIGNATURE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|\?xml)"


class FormatError(Exception):
    """Invalid content, found by a parser that has only the bytes. `open_data_file` adds the path to the message.

    The message gives the cause and the fix, and reads well after "PATH: ".
    """


@contextmanager
def open_data_file(path: str | os.PathLike[str], *, if_missing: str = "Check the path.") -> Iterator[memoryview]:
    """Memory-map a file for reading, and yield its bytes.

    Args:
        path: The file. A leading `~` is expanded.
        if_missing: The advice in the error message if the file does not exist.

    Raises:
        InputError: If the file is missing, unreadable, empty, a Git LFS pointer or a web page, or if the block raises
            `FormatError`. The message starts with `path`.
    """
    try:
        yield map_file(Path(path), if_missing)
    except FormatError as error:
        # The message may quote names from the file, which can contain line breaks or terminal escape sequences.
        message = "".join(character if character.isprintable() else "?" for character in f"{path}: {error}")
        raise InputError(message) from None


def read_text(path: Path) -> str:
    """Read a small UTF-8 text file, such as a config or a list, without its byte order mark.

    Raises:
        InputError: If `open_data_file` rejects the file, or it exceeds `MAX_TEXT_BYTES` or is not UTF-8.
    """
    with open_data_file(path) as data:
        if len(data) > MAX_TEXT_BYTES:
            raise FormatError(f"exceeds the limit of {MAX_TEXT_BYTES >> 20} MiB for text files. Check the path.")
        try:
            return bytes(data).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise FormatError("is not UTF-8 text. Save it as UTF-8.") from None


def detect_file_type(data: memoryview) -> str | None:
    """Return the type, such as `PLY`, whose signature starts `data`, or None if there is none."""
    for file_type, signature in _SIGNATURE_BY_TYPE.items():
        if _has_signature(data, signature):
            return file_type
    return None


def compute_decompression_limit(compressed_bytes: int) -> int:
    """Return the number of decompressed bytes above which data is rejected as a decompression bomb."""
    return max(MIN_DECOMPRESSION_LIMIT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)


def _has_signature(data: memoryview, signature: bytes) -> bool:
    return re.match(signature, data[:_SIGNATURE_SEARCH_BYTES]) is not None


def map_file(path: Path, if_missing: str) -> memoryview:
    """Like `open_data_file`, but raise `FormatError`, for a file that another file references."""
    try:
        path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        file_status = path.stat()
        if stat.S_ISDIR(file_status.st_mode):
            raise FormatError("is a directory. Pass the path of a file.")
        if not stat.S_ISREG(file_status.st_mode):
            raise FormatError("is not a regular file. Pass the path of a file.")
        if file_status.st_size == 0:
            raise FormatError("the file is empty. Save, download or export it again.")
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (FileNotFoundError, NotADirectoryError):
        raise FormatError(f"no such file. {if_missing}") from None
    except OSError as error:
        raise FormatError(f"cannot be read ({error.strerror}). Check the path and its permissions.") from None

    if _has_signature(data, _GIT_LFS_SIGNATURE):
        raise FormatError("is a Git LFS pointer, not the data. Run `git lfs pull`, or download the file itself.")
    if _has_signature(data, _WEB_PAGE_SIGNATURE):
        raise FormatError("is a web page (HTML or XML), not the data. Download the file through its raw link.")
    return data
