"""The PLY container: a text header, followed by one table for each element."""

import io
import re
import warnings
from dataclasses import dataclass, field

import numpy as np

from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

MAX_HEADER_BYTES = 1 << 20

_BYTE_ORDER_BY_FORMAT = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_NUMPY_TYPE_CODES = {
    "char": "i1",
    "int8": "i1",
    "uchar": "u1",
    "uint8": "u1",
    "short": "i2",
    "int16": "i2",
    "ushort": "u2",
    "uint16": "u2",
    "int": "i4",
    "int32": "i4",
    "uint": "u4",
    "uint32": "u4",
    "half": "f2",
    "float16": "f2",
    "float": "f4",
    "float32": "f4",
    "double": "f8",
    "float64": "f8",
}


@dataclass
class PlyElement:
    """The declaration of one table.

    Attributes:
        row_count: The declared number of rows.
        property_types: The NumPy type code of each scalar property, in the file's order.
        has_list_property: Whether its rows vary in size, as the faces of a mesh do.
    """

    row_count: int
    property_types: dict[str, str] = field(default_factory=dict)
    has_list_property: bool = False


@dataclass
class PlyHeader:
    """A parsed header. `elements` is in the order of the tables, and `size_bytes` is the offset of the first."""

    format: str = ""
    comments: list[str] = field(default_factory=list)
    elements: dict[str, PlyElement] = field(default_factory=dict)
    size_bytes: int = 0


def read_header(data: memoryview) -> PlyHeader:
    """Parse the header at the start of a PLY file.

    Raises:
        FormatError: If the header is incomplete, or has an invalid or repeated line.
    """
    terminator = re.search(rb"\n[ \t]*end_header[ \t]*\r?\n", data[:MAX_HEADER_BYTES])
    if terminator is None:
        raise FormatError(f"the PLY header is truncated or exceeds 1 MiB: no end_header found. {CORRUPT_FILE_ADVICE}")
    header = PlyHeader(size_bytes=terminator.end())
    lines = bytes(data[: terminator.start()]).decode(errors="replace").split("\n")
    element = None
    for line in lines[1:]:
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *words]:
                header.comments.append(" ".join(words))
            case ["format", name, "1.0"] if name in _BYTE_ORDER_BY_FORMAT:
                header.format = name
            case ["element", name, count] if re.fullmatch(r"[0-9]{1,30}", count) and name not in header.elements:
                element = PlyElement(int(count))
                header.elements[name] = element
            case ["property", "list", _, _, _] if element:
                element.has_list_property = True
            case ["property", type_name, name] if (
                element and type_name in _NUMPY_TYPE_CODES and name not in element.property_types
            ):
                element.property_types[name] = _NUMPY_TYPE_CODES[type_name]
            case _:
                raise FormatError(
                    f"the PLY header line {line.strip()[:80]!r} is invalid or repeated. {CORRUPT_FILE_ADVICE}"
                )
    if not header.format:
        raise FormatError(f"the PLY header has no format line. {CORRUPT_FILE_ADVICE}")
    return header


def read_tables(data: memoryview, header: PlyHeader) -> dict[str, np.ndarray]:
    """Read the non-empty tables, up to the first one with a list property.

    Returns:
        A structured array for each element name. Binary tables are views of `data`.

    Raises:
        FormatError: If the file has less or more data than `header` declares.
    """
    body = data[header.size_bytes :]
    text_stream = io.BytesIO(body) if header.format == "ascii" else None
    byte_order = _BYTE_ORDER_BY_FORMAT[header.format]
    tables: dict[str, np.ndarray] = {}
    for name, element in header.elements.items():
        if element.row_count == 0:
            continue
        if element.has_list_property or not element.property_types:
            return tables
        dtype = np.dtype([(key, byte_order + type_code) for key, type_code in element.property_types.items()])
        min_row_bytes = len(element.property_types) if text_stream else dtype.itemsize
        min_table_bytes = element.row_count * min_row_bytes
        if min_table_bytes > len(body):
            raise FormatError(
                f"is truncated: {element.row_count:,} {name} rows need {min_table_bytes:,} bytes, "
                f"but only {len(body):,} remain. {CORRUPT_FILE_ADVICE}"
            )
        if text_stream:
            tables[name] = _read_text_table(text_stream, name, dtype, element.row_count)
        else:
            tables[name] = np.frombuffer(body, dtype, element.row_count)
            body = body[min_table_bytes:]

    # Trailing data means a wrong header, or line endings converted inside binary data, which shifts all later values.
    has_trailing_data = bool(text_stream.read().strip()) if text_stream else body not in (b"", b"\n", b"\r\n")
    if has_trailing_data:
        raise FormatError(
            f"contains more data than its header declares, as after a transfer in text mode. {CORRUPT_FILE_ADVICE}"
        )
    return tables


def _read_text_table(text_stream: io.BytesIO, name: str, dtype: np.dtype, row_count: int) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns about blank lines and about empty input.
            table = np.loadtxt(text_stream, dtype, max_rows=row_count, ndmin=1)
    except ValueError as error:
        raise FormatError(
            f"its {name} rows are truncated or invalid ({str(error)[:120]}). {CORRUPT_FILE_ADVICE}"
        ) from None
    if len(table) < row_count:
        raise FormatError(f"is truncated: it has {len(table):,} of {row_count:,} {name} rows. {CORRUPT_FILE_ADVICE}")
    return table
