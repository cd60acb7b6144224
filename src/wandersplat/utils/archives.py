"""In-memory reading of ZIP archives, such as USDZ packages, which may be nested. Nothing is extracted to disk."""

import io
import struct
import zipfile
import zlib
from typing import Any

from wandersplat.utils.file_formats import (
    CORRUPT_FILE_ADVICE,
    MAX_COMPRESSION_RATIO,
    FormatError,
    compute_decompression_limit,
)

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError, OverflowError)
_ENCRYPTED_FLAG = 1
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of the name and of the extra field.
_LOCAL_HEADER_SIGNATURE = b"PK\x03\x04"


class ZipArchive:
    """A read-only ZIP archive with a limit on the total number of bytes that it decompresses.

    Args:
        data: The archive's bytes, which are not copied.
        parent: The archive that contains this one. They share one limit, so that nesting cannot multiply it.

    Attributes:
        names: The paths of the members, without directories, in the archive's order.
        size_bytes: The size of the outermost archive.

    Raises:
        FormatError: If the archive is truncated or corrupt.
    """

    def __init__(self, data: memoryview, *, parent: "ZipArchive | None" = None) -> None:
        self._data = data
        self._root: ZipArchive = parent._root if parent else self
        self.size_bytes: int = parent.size_bytes if parent else len(data)
        self._remaining_budget_bytes = compute_decompression_limit(len(data))  # Only the root's is used.
        try:
            self._zip_file = zipfile.ZipFile(_MemoryViewReader(data))
            # If the end of an archive is missing, zipfile may find the central directory of a nested one instead.
            is_complete = min((info.header_offset for info in self._zip_file.infolist()), default=0) == 0
        except _ZIP_ERRORS:
            is_complete = False
        if not is_complete:
            raise FormatError(f"the ZIP archive is truncated or corrupt. {CORRUPT_FILE_ADVICE}")
        self.names = [name for name in self._zip_file.namelist() if not name.endswith("/")]

    def consume_budget(self, size_bytes: int) -> None:
        """Count decompressed bytes against the limit.

        Raises:
            FormatError: If the total exceeds the limit.
        """
        self._root._remaining_budget_bytes -= size_bytes
        if self._root._remaining_budget_bytes < 0:
            raise FormatError(
                f"decompresses to over {MAX_COMPRESSION_RATIO} times its size, like a decompression bomb. "
                "If it is a valid scene, store it uncompressed."
            )

    def read(self, name: str) -> bytes:
        """Return a copy of a member's content, after verifying its CRC.

        Raises:
            FormatError: If the member is missing, corrupt or unsupported, or exceeds the decompression limit.
        """
        info = self._get_member_info(name)
        self.consume_budget(info.file_size)
        try:
            with self._zip_file.open(info) as member:
                # An unbounded read would decompress any amount if the header understates the size.
                return member.read(info.file_size + 1)
        except _ZIP_ERRORS as error:
            raise FormatError(f"member {name} is corrupt ({str(error)[:80]}). {CORRUPT_FILE_ADVICE}") from None

    def get_member_view(self, name: str) -> memoryview:
        """Return a member's content. If it is stored uncompressed, as USDZ requires, it is neither copied nor verified.

        Use this only for content that has its own checksums.

        Raises:
            FormatError: As for `read`.
        """
        info = self._get_member_info(name)
        if info.compress_type != zipfile.ZIP_STORED:
            return memoryview(self.read(name))
        header_offset = max(0, info.header_offset)
        header = self._data[header_offset : header_offset + _LOCAL_HEADER.size]
        if len(header) < _LOCAL_HEADER.size or header[:4] != _LOCAL_HEADER_SIGNATURE:
            raise FormatError(f"member {name} has a corrupt header. {CORRUPT_FILE_ADVICE}")
        _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        content_offset = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        return self._data[content_offset : content_offset + info.file_size]

    def _get_member_info(self, name: str) -> zipfile.ZipInfo:
        try:
            info = self._zip_file.getinfo(name)
        except KeyError:
            raise FormatError(f"references {name[:120]}, which is not in the archive. Add it to the archive.") from None
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & _ENCRYPTED_FLAG:
            raise FormatError(f"member {name} is encrypted or uses unsupported compression. Store it uncompressed.")
        return info


class _MemoryViewReader(io.RawIOBase):
    """A seekable binary file over a `memoryview`. `io.BytesIO` would copy the data."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        end = self._position + size if size >= 0 else None
        chunk = bytes(self._data[self._position : end])
        self._position += len(chunk)
        return chunk
