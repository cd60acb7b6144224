"""Niantic's SPZ format, versions 2 to 4. The axes are not converted, because a file does not declare its convention."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from wandersplat.splats.activation import (
    RawGaussians,
    compute_logits,
    decode_smallest_three,
    decode_splats,
    validate_decompressed_size,
    validate_gaussian_count,
    validate_sh_count,
)
from wandersplat.splats.gaussians import Splats
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

_GZIP_SIGNATURE = b"\x1f\x8b"
_SPZ_SIGNATURE = b"NGSP"
_HEADER_STRUCT = struct.Struct("<4sIIBBBB")
_STREAM_TABLE_ENTRY = struct.Struct("<QQ")  # The compressed and the decompressed size.
_ANTIALIASED_FLAG = 1
_MAX_EXTENSION_BYTES = 1 << 20  # Extensions may follow the arrays.
_COLOR_SCALE = 0.15  # SPZ scales the DC coefficient by this, not by SH_C0.


class _SpzHeader(NamedTuple):
    signature: bytes
    version: int
    gaussian_count: int
    sh_degree: int
    fractional_bits: int  # of the fixed-point positions
    flags: int
    stream_count: int  # in version 4

    @property
    def sh_count(self) -> int:
        return (self.sh_degree + 1) ** 2

    @property
    def row_sizes_bytes(self) -> dict[str, int]:
        """The bytes per Gaussian of each array, in the file's order."""
        return {
            "position": 9,
            "alpha": 1,
            "color": 3,
            "scale": 3,
            "rotation": 3 if self.version == 2 else 4,
            "sh_rest": 3 * (self.sh_count - 1),
        }


def read_spz(data: memoryview) -> Splats:
    """Decode an SPZ file: a gzip stream in versions 2 and 3, or a header and zstd streams in version 4.

    Raises:
        FormatError: If the file is corrupt, or has an unsupported version.
    """
    try:
        header, body = _decompress_file(data)
        arrays = _split_arrays(header, body)
    except (zlib.error, struct.error, ValueError, OSError, OverflowError) as error:
        raise FormatError(f"is a truncated or corrupt SPZ file ({str(error)[:80]}). {CORRUPT_FILE_ADVICE}") from None

    def decode_block(rows: slice, output: RawGaussians) -> None:
        output.means[:] = _decode_positions(arrays["position"][rows], header.fractional_bits)
        output.quats[:] = _decode_rotations(arrays["rotation"][rows], header.version)
        output.log_scales[:] = arrays["scale"][rows] / 16 - 10
        output.opacity_logits[:] = compute_logits(arrays["alpha"][rows, 0] / 255)
        output.sh[:, 0] = (arrays["color"][rows] / 255 - 0.5) / _COLOR_SCALE
        sh_rest = arrays["sh_rest"][rows].astype(np.float32) / 128 - 1
        output.sh[:, 1:] = sh_rest.reshape(len(sh_rest), header.sh_count - 1, 3)

    antialiased = bool(header.flags & _ANTIALIASED_FLAG)
    return decode_splats(header.gaussian_count, header.sh_count, decode_block, antialiased=antialiased)


def _decompress_file(data: memoryview) -> tuple[_SpzHeader, bytes]:
    """Return the validated header and the concatenated arrays. The header is validated before the rest is read."""
    if data[:2] != _GZIP_SIGNATURE:
        header = _parse_header(bytes(data[: _HEADER_STRUCT.size]), supported_versions=(4,), file_bytes=len(data))
        return header, _decompress_streams(data, header)
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 16)
    header_bytes = decompressor.decompress(data, _HEADER_STRUCT.size)
    header = _parse_header(header_bytes, supported_versions=(2, 3), file_bytes=len(data))
    body = decompressor.decompress(decompressor.unconsumed_tail, _compute_body_size(header) + _MAX_EXTENSION_BYTES)
    if not decompressor.eof:
        raise ValueError("the gzip stream is truncated or too long")
    return header, body


def _parse_header(header_bytes: bytes, supported_versions: tuple[int, ...], file_bytes: int) -> _SpzHeader:
    if not header_bytes.startswith(_SPZ_SIGNATURE):
        raise FormatError("is gzip data, but not an SPZ file. Decompress it first.")
    header = _SpzHeader(*_HEADER_STRUCT.unpack(header_bytes))
    if header.version not in supported_versions:
        raise FormatError(f"is SPZ version {header.version}; the supported versions are 2 to 4. Convert it to PLY.")
    validate_gaussian_count(header.gaussian_count)
    validate_sh_count(header.sh_count)
    validate_decompressed_size(_compute_body_size(header), file_bytes)
    return header


def _compute_body_size(header: _SpzHeader) -> int:
    return header.gaussian_count * sum(header.row_sizes_bytes.values())


def _decompress_streams(data: memoryview, header: _SpzHeader) -> bytes:
    """Decompress and concatenate the zstd streams of version 4, which has one stream per array."""
    import pyarrow

    (table_offset,) = struct.unpack_from("<I", data, _HEADER_STRUCT.size)
    entry_size = _STREAM_TABLE_ENTRY.size
    stream_offset = table_offset + header.stream_count * entry_size
    entries = [_STREAM_TABLE_ENTRY.unpack_from(data, start) for start in range(table_offset, stream_offset, entry_size)]
    declared_sizes = [size for _, size in entries if size > 0]
    expected_sizes = [header.gaussian_count * row_size for row_size in header.row_sizes_bytes.values() if row_size > 0]
    if declared_sizes != expected_sizes:
        raise ValueError("the stream sizes are inconsistent with the header")

    arrays = []
    for compressed_size, size in entries:
        if size > 0:
            stream = data[stream_offset : stream_offset + compressed_size]
            arrays.append(pyarrow.decompress(stream, size, "zstd", asbytes=True))
        stream_offset += compressed_size
    return b"".join(arrays)


def _split_arrays(header: _SpzHeader, body: bytes) -> dict[str, np.ndarray]:
    """Return a (N, row size) uint8 view of each array in `body`."""
    arrays = {}
    offset = 0
    for name, row_size in header.row_sizes_bytes.items():
        size_bytes = header.gaussian_count * row_size
        arrays[name] = np.frombuffer(body, np.uint8, size_bytes, offset).reshape(header.gaussian_count, row_size)
        offset += size_bytes
    return arrays


def _decode_positions(encoded: np.ndarray, fractional_bits: int) -> np.ndarray:
    """Convert (N, 9) bytes, which are little-endian signed 24-bit fixed-point values, to (N, 3) metres."""
    digits = encoded.reshape(-1, 3, 3)
    fixed_point = digits[..., 0] + 256.0 * digits[..., 1] + 65536.0 * digits[..., 2].view(np.int8)
    return fixed_point * 2.0**-fractional_bits


def _decode_rotations(encoded: np.ndarray, version: int) -> np.ndarray:
    """Convert the rotation bytes to (N, 4) quaternions in wxyz order."""
    if version == 2:
        # The bytes are x, y and z, and w is always the omitted component.
        stored_components = encoded / 127.5 - 1
        omitted_indices = np.full(len(encoded), 3)
    else:
        # Two bits give the omitted index. Each of three 10-bit fields is a sign bit above a 9-bit magnitude.
        packed = np.ascontiguousarray(encoded).view("<u4").astype(np.int64)
        fields = packed >> np.array([20, 10, 0])
        magnitudes = (fields & 511) / 511 / np.sqrt(2)
        stored_components = magnitudes * np.where(fields & 512, -1, 1)
        omitted_indices = packed[:, 0] >> 30
    quats_xyzw = decode_smallest_three(stored_components, omitted_indices)
    return np.roll(quats_xyzw, 1, axis=1)
