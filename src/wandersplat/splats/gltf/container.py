"""The glTF container: a JSON document, its buffers, and the accessors that read arrays from them."""

import base64
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np

from wandersplat.splats.activation import validate_decompressed_size, validate_gaussian_count
from wandersplat.splats.external_files import ExternalFiles
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, GLB, FormatError, detect_file_type

_FILE_HEADER = struct.Struct("<4sII")  # The signature, the version and the file's size.
_CHUNK_HEADER = struct.Struct("<I4s")  # The size and the type.
_DTYPE_BY_COMPONENT_TYPE = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_ACCESSOR_TYPE_BY_WIDTH = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
_DECODING_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError, struct.error)

type JsonObject = dict[str, Any]


class GltfDocument:
    """A parsed glTF file. Its methods raise built-in exceptions, which `convert_decoding_errors` converts.

    Attributes:
        root: The JSON document.
        files: The source of external buffers.
    """

    def __init__(self, root: JsonObject, binary_chunk: memoryview | None, files: ExternalFiles) -> None:
        self.root = root
        self.files = files
        self._binary_chunk = binary_chunk
        self._buffers: dict[int, memoryview] = {}

    @property
    def loaded_bytes(self) -> int:
        """The total size of the buffers that have been read."""
        return sum(map(len, self._buffers.values()))

    def get_item(self, collection: str, index: int) -> JsonObject:
        """Return an element of a top-level array, such as `nodes`."""
        if not 0 <= index < len(self.root[collection]):
            raise ValueError(f"index {index} of {collection} is out of range")
        return self.root[collection][index]

    def read_accessor(self, index: int, width: int) -> np.ndarray:
        """Return a (count, width) array. It is a view of the file, unless it is sparse or has normalised integers."""
        accessor = self.get_item("accessors", index)
        if accessor["type"] != _ACCESSOR_TYPE_BY_WIDTH[width]:
            raise ValueError(f"accessor {index} is not a {_ACCESSOR_TYPE_BY_WIDTH[width]}")
        count = accessor["count"]
        validate_gaussian_count(count)
        dtype = np.dtype(_DTYPE_BY_COMPONENT_TYPE[accessor["componentType"]])
        if "bufferView" in accessor:
            values = self._read_array(accessor, dtype, count, width)
        else:
            validate_decompressed_size(count * width * dtype.itemsize, self.loaded_bytes)
            values = np.zeros((count, width), dtype)
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(_DTYPE_BY_COMPONENT_TYPE[sparse["indices"]["componentType"]])
            rows = self._read_array(sparse["indices"], index_dtype, sparse["count"], 1)[:, 0]
            values = values.copy()
            values[rows] = self._read_array(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.float32(np.iinfo(dtype).max), -1)
        return values

    def read_buffer_view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view."""
        view = self.get_item("bufferViews", index)
        start = view.get("byteOffset", 0)
        data = self.read_buffer(view["buffer"])[start : start + view["byteLength"]]
        if start < 0 or len(data) != view["byteLength"]:
            raise ValueError(f"buffer view {index} exceeds its buffer")
        return data

    def _read_array(self, location: JsonObject, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        data = self.read_buffer_view(location["bufferView"])
        row_bytes = width * dtype.itemsize
        stride = self.get_item("bufferViews", location["bufferView"]).get("byteStride") or row_bytes
        start = location.get("byteOffset", 0)
        if start < 0 or stride < row_bytes or start + (count - 1) * stride + row_bytes > len(data):
            raise ValueError(f"an accessor exceeds buffer view {location['bufferView']}")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize))

    def read_buffer(self, index: int) -> memoryview:
        """Return the bytes of a buffer, which is the binary chunk, a data URI or an external file."""
        if index not in self._buffers:
            uri = self.get_item("buffers", index).get("uri")
            if uri is None:
                if index != 0 or self._binary_chunk is None:
                    raise ValueError(f"buffer {index} has no data")
                self._buffers[index] = self._binary_chunk
            elif uri.startswith("data:"):
                self._buffers[index] = memoryview(base64.b64decode(uri.partition(";base64,")[2]))
            else:
                self._buffers[index] = self.files.get_member_view(unquote(uri))
        return self._buffers[index]


def parse_gltf(data: memoryview, files: ExternalFiles) -> GltfDocument | None:
    """Parse a .glb file or JSON text. Return None if the JSON is not a glTF document.

    Raises:
        FormatError: If a .glb file is truncated or corrupt, or the JSON is invalid.
    """
    if detect_file_type(data) == GLB:
        with convert_decoding_errors():
            chunks = _split_chunks(data)
            return GltfDocument(json.loads(bytes(chunks[b"JSON"])), chunks.get(b"BIN\0"), files)
    try:
        root = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"is invalid JSON ({str(error)[:100]}), such as a corrupt SOG or glTF file. {CORRUPT_FILE_ADVICE}"
        ) from None
    # A streamed SOG has an `asset` too.
    is_gltf = isinstance(root, dict) and "asset" in root and not root.keys() & {"means", "lodLevels"}
    return GltfDocument(root, None, files) if is_gltf else None


@contextmanager
def convert_decoding_errors() -> Iterator[None]:
    """Convert the exceptions that an invalid document causes in the block to `FormatError`."""
    try:
        yield
    except _DECODING_ERRORS as error:
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        raise FormatError(f"is a truncated or corrupt glTF file ({cause}). {CORRUPT_FILE_ADVICE}") from None


def _split_chunks(data: memoryview) -> dict[bytes, memoryview]:
    """Return the first two chunks of a .glb file by type. Any further ones belong to extensions."""
    _, version, file_bytes = _FILE_HEADER.unpack_from(data)
    if version != 2:
        raise FormatError(f"is glTF version {version}; the supported version is 2. Convert it to PLY.")
    if file_bytes > len(data):
        raise ValueError(f"it has {len(data):,} of {file_bytes:,} bytes")
    chunks: dict[bytes, memoryview] = {}
    start = _FILE_HEADER.size
    for _ in range(2):
        if start < file_bytes:
            chunk_bytes, chunk_type = _CHUNK_HEADER.unpack_from(data, start)
            start += _CHUNK_HEADER.size
            chunks[chunk_type] = data[start : start + chunk_bytes]
            start += chunk_bytes
    return chunks
