"""PlayCanvas's SOG format, versions 1 to 3: JSON metadata, and lossless images with one pixel per Gaussian.

A SOG is a ZIP archive, a directory of loose files, or a streamed scene: a tree whose leaves select rows from several
loose SOGs, called chunks, at each level of detail.
"""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from wandersplat.splats.activation import (
    MAX_GAUSSIANS,
    STANDARD_EXPORT_ADVICE,
    RawGaussians,
    compute_clamped_logits,
    compute_logits,
    decode_smallest_three,
    decode_splats,
    validate_decompressed_size,
    validate_gaussian_count,
    validate_sh_count,
)
from wandersplat.splats.composition import concatenate_splats, select_splats
from wandersplat.splats.external_files import validate_external_name
from wandersplat.splats.gaussians import SH_COUNTS, Splats
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

METADATA_NAME = "meta.json"

_MAX_LISTED_LEVELS = 10
_MAX_METADATA_BYTES = 1 << 28
_MAX_PADDING_PIXELS = 2**19
_PALETTE_ENTRIES_PER_ROW = 64
_FIRST_QUAT_MODE = 252  # In versions 1 and 2, the alpha byte of a quaternion is this plus its omitted index.
_DECODING_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
    Image.DecompressionBombError,
)

type _Metadata = dict[str, Any]


def read_zipped_sog(archive: ZipArchive) -> Splats:
    """Decode a .sog archive.

    Raises:
        FormatError: If the archive is incomplete or corrupt, or has an unsupported version or model.
    """
    with _convert_decoding_errors():
        return _SogReader(json.loads(archive.read(METADATA_NAME)), archive.read).read_splats()


def read_loose_sog(path: Path, data: memoryview, lod: int | None = None) -> Splats:
    """Decode an unzipped SOG, or one level of detail of a streamed one.

    Args:
        path: Its meta.json or lod-meta.json. The other files must be under the same directory.
        data: The content of that file.
        lod: The level of a streamed scene. The default is the finest.

    Raises:
        FormatError: If a file is missing or corrupt, or has an unsupported version or model.
    """
    with _convert_decoding_errors():
        metadata = _parse_metadata(data)
        if metadata is None:
            raise FormatError("is JSON text, but not a glTF file or a SOG's meta.json. Pass a file of Gaussians.")
        if "lodLevels" in metadata:
            return _read_streamed_sog(path.parent, metadata, lod)
        reject_lod(lod)
        return _SogReader(metadata, partial(_read_file, path.parent)).read_splats()


def reject_lod(lod: int | None) -> None:
    """Raise `FormatError` if a level of detail is requested. Call it for a file that is not a streamed SOG."""
    if lod is not None:
        raise FormatError(f"has no levels of detail, but lod is {lod}. Remove it, or pass a SOG's lod-meta.json.")


def list_loose_sog_files(directory: Path, data: memoryview, lod: int | None = None) -> list[str]:
    """List the other files from which `read_loose_sog` takes data.

    Args:
        directory: The directory of the meta.json or lod-meta.json.
        data: The content of that file.
        lod: The level of a streamed scene. The default is the finest.

    Returns:
        POSIX paths relative to `directory`. The list is empty if `data` is other JSON.

    Raises:
        FormatError: If a metadata file is missing or invalid.
    """
    with _convert_decoding_errors():
        metadata = _parse_metadata(data)
        if metadata is None:
            return []
        if "lodLevels" not in metadata:
            return _list_image_names(metadata)
        names = []
        for chunk_name, _ in _select_present_chunks(directory, metadata, lod):
            chunk_metadata = json.loads(_read_file(directory, chunk_name))
            chunk_directory = PurePosixPath(chunk_name).parent
            names.append(chunk_name)
            names += [str(chunk_directory / name) for name in _list_image_names(chunk_metadata)]
        return names


@contextmanager
def _convert_decoding_errors() -> Iterator[None]:
    try:
        yield
    except _DECODING_ERRORS as error:
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        raise FormatError(f"is an incomplete or corrupt SOG ({cause}). {CORRUPT_FILE_ADVICE}") from None


def _parse_metadata(data: memoryview) -> _Metadata | None:
    """Return the content of a meta.json or a lod-meta.json, or None for other JSON."""
    metadata = json.loads(bytes(data[:_MAX_METADATA_BYTES]))
    is_sog = isinstance(metadata, dict) and ("means" in metadata or "lodLevels" in metadata)
    return metadata if is_sog else None


def _list_image_names(metadata: _Metadata) -> list[str]:
    attributes = [metadata[key] for key in ("means", "scales", "quats", "sh0", "shN") if key in metadata]
    names = [name for attribute in attributes for name in attribute["files"]]
    for name in names:
        validate_external_name(name)
    return names


def _read_file(directory: Path, name: str) -> bytes:
    validate_external_name(name)
    return (directory / name).read_bytes()


def _iter_leaves(node: _Metadata) -> Iterator[dict[int, dict[str, int]]]:
    """Yield each leaf's file, offset and count by level. A leaf's levels are alternatives to each other."""
    if node.get("lods"):
        yield {int(lod): level for lod, level in node["lods"].items()}
    for child in node.get("children", ()):
        yield from _iter_leaves(child)


def _select_present_chunks(directory: Path, metadata: _Metadata, lod: int | None) -> list[tuple[str, list[slice]]]:
    """Like `_select_chunks`, but if the level is absent or incomplete, raise an error that lists the complete ones."""

    def find_missing_chunk(level: int | None) -> str | None:
        return next((name for name, _ in _select_chunks(metadata, level) if not (directory / name).exists()), None)

    counts_by_lod: Counter[int] = Counter()
    for leaf in _iter_leaves(metadata["tree"]):
        counts_by_lod.update({level: int(rows["count"]) for level, rows in leaf.items()})
    if lod is not None and not counts_by_lod[lod]:
        cause = f"has no level of detail {lod}"
    elif missing_name := find_missing_chunk(lod):
        cause = f"lacks {missing_name[:100]}, which {'its finest level' if lod is None else f'level {lod}'} needs"
    else:
        return _select_chunks(metadata, lod)
    choices = [
        f"{level} ({count:,} Gaussians)"
        for level, count in sorted(counts_by_lod.items())[:_MAX_LISTED_LEVELS]
        if 0 < count <= MAX_GAUSSIANS and not find_missing_chunk(level)
    ]
    advice = f"Set --lod (lod in Python) to one of {', '.join(choices)}." if choices else CORRUPT_FILE_ADVICE
    raise FormatError(f"{cause}. {advice}")


def _select_chunks(metadata: _Metadata, lod: int | None) -> list[tuple[str, list[slice]]]:
    """Return the metadata path and the sorted row ranges of each chunk in a level, or in each leaf's finest level.

    The optional environment chunk is last. It has no row ranges, because all its rows are used.
    """
    # A leaf lacks a level if decimation left it no Gaussian.
    leaves = [leaf for leaf in _iter_leaves(metadata["tree"]) if lod is None or lod in leaf]
    levels = [leaf[min(leaf) if lod is None else lod] for leaf in leaves]
    validate_gaussian_count(sum(int(level["count"]) for level in levels))
    row_ranges_by_file: dict[int, list[slice]] = {}
    for level in sorted(levels, key=lambda level: (level["file"], level["offset"], level["count"])):
        rows = slice(level["offset"], level["offset"] + level["count"])
        row_ranges_by_file.setdefault(level["file"], []).append(rows)

    chunks = [(metadata["filenames"][index], row_ranges) for index, row_ranges in row_ranges_by_file.items()]
    if len({PurePosixPath(name) for name, _ in chunks}) < len(chunks):
        raise ValueError("filenames contains a duplicate")
    if metadata.get("environment"):
        chunks.append((metadata["environment"], []))
    for name, _ in chunks:
        validate_external_name(name)
    return chunks


def _read_streamed_sog(directory: Path, metadata: _Metadata, lod: int | None) -> Splats:
    parts = []
    for name, row_ranges in _select_present_chunks(directory, metadata, lod):
        chunk_metadata = json.loads(_read_file(directory, name))
        chunk = _SogReader(chunk_metadata, partial(_read_file, (directory / name).parent)).read_splats()
        if row_ranges:
            _validate_row_ranges(name, chunk, row_ranges)
            chunk = select_splats(chunk, _merge_row_ranges(row_ranges))
        parts.append(chunk)
    return concatenate_splats(parts)


def _merge_row_ranges(row_ranges: list[slice]) -> slice | np.ndarray:
    """Return an index of sorted, disjoint ranges. It is a slice, which copies nothing, if they are contiguous."""
    rows = np.concatenate([np.arange(rows.start, rows.stop) for rows in row_ranges])
    merged_range = slice(row_ranges[0].start, row_ranges[-1].stop)
    return merged_range if len(rows) == merged_range.stop - merged_range.start else rows


def _validate_row_ranges(chunk_name: str, chunk: Splats, row_ranges: list[slice]) -> None:
    """Check that the ranges are disjoint and inside the chunk, and that no dropped Gaussian has shifted its rows."""
    boundaries = [0]
    for rows in row_ranges:
        boundaries += [rows.start, rows.stop]
    boundaries.append(len(chunk))
    if boundaries != sorted(boundaries) or chunk.num_dropped:
        raise ValueError(f"{chunk_name} does not contain the rows that the tree lists")


class _SogReader:
    """Decodes the images of one meta.json.

    Args:
        metadata: The content of meta.json.
        read_file: Returns the bytes of a file that the metadata names.
    """

    def __init__(self, metadata: _Metadata, read_file: Callable[[str], bytes]) -> None:
        self._metadata = metadata
        self._read_file = read_file
        self._version = metadata.get("version", 1)
        if self._version not in (1, 2, 3):
            version = str(self._version)[:20]
            raise FormatError(f"is SOG version {version}; the supported versions are 1 to 3. Convert it to PLY.")
        self._model = metadata.get("model")
        if self._model not in (None, "antialiased", "2dgs"):
            raise FormatError(f"is a SOG of the unsupported model {str(self._model)[:40]!r}. {STANDARD_EXPORT_ADVICE}")
        self._count = int(metadata["means"]["shape"][0] if self._version == 1 else metadata["count"])
        validate_gaussian_count(self._count)
        # The low bytes of the means are incompressible, so the size of their image bounds the count.
        validate_decompressed_size(32 * self._count, len(read_file(metadata["means"]["files"][0])))

    def read_splats(self) -> Splats:
        mean_low_bytes = self._read_pixels("means", file_index=0)
        mean_high_bytes = self._read_pixels("means", file_index=1)
        scale_pixels = self._read_pixels("scales")
        quat_pixels = self._read_pixels("quats")
        color_pixels = self._read_pixels("sh0")
        sh_palette, palette_indices = self._read_sh_palette()
        # Version 3 can store opacities above 1. They are clamped for the whole file, so that there is one warning.
        clamped_logits = compute_clamped_logits((color_pixels[:, 3] / 204) ** 2) if self._version == 3 else None

        def decode_block(rows: slice, output: RawGaussians) -> None:
            mean_fractions = (mean_low_bytes[rows, :3] + 256.0 * mean_high_bytes[rows, :3]) / 65535
            log_means = self._interpolate_bounds("means", mean_fractions)
            output.means[:] = np.sign(log_means) * np.expm1(np.abs(log_means))
            output.quats[:] = self._decode_quats(quat_pixels[rows])
            output.log_scales[:] = self._dequantize_bytes("scales", scale_pixels[rows, :3])
            color_values = self._dequantize_bytes("sh0", color_pixels[rows])
            output.sh[:, 0] = color_values[:, :3]
            output.sh[:, 1:] = sh_palette[palette_indices[rows]]
            if clamped_logits is not None:
                output.opacity_logits[:] = clamped_logits[rows]
            elif self._version == 2:
                output.opacity_logits[:] = compute_logits(color_pixels[rows, 3] / 255)
            else:
                output.opacity_logits[:] = color_values[:, 3]

        sh_count = 1 + sh_palette.shape[1]
        return decode_splats(self._count, sh_count, decode_block, antialiased=self._model == "antialiased")

    def _read_image(self, attribute: str, file_index: int, max_pixels_per_gaussian: int) -> np.ndarray:
        """Return an (H, W, 4) uint8 image. Its size is checked before it is decompressed."""
        content = self._read_file(self._metadata[attribute]["files"][file_index])
        with Image.open(io.BytesIO(content), formats=["WEBP", "PNG"]) as image:
            if image.width * image.height > max_pixels_per_gaussian * (self._count + _MAX_PADDING_PIXELS):
                raise ValueError(f"the {attribute} image is too large for {self._count:,} Gaussians")
            return np.asarray(image.convert("RGBA"))

    def _read_pixels(self, attribute: str, file_index: int = 0) -> np.ndarray:
        """Return the (N, 4) RGBA bytes of the Gaussians."""
        pixels = self._read_image(attribute, file_index, max_pixels_per_gaussian=2).reshape(-1, 4)
        if len(pixels) < self._count:
            raise ValueError(f"the {attribute} image has fewer than {self._count:,} pixels")
        return pixels[: self._count]

    def _read_sh_palette(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (entries, K - 1, 3) palette of coefficients above degree 0, and each Gaussian's index in it."""
        if "shN" not in self._metadata:
            return np.zeros((1, 0, 3)), np.zeros(self._count, np.intp)
        centroids = self._read_image("shN", file_index=0, max_pixels_per_gaussian=SH_COUNTS[-1] - 1)
        rest_count = centroids.shape[1] // _PALETTE_ENTRIES_PER_ROW
        validate_sh_count(1 + rest_count)
        palette = self._dequantize_bytes("shN", centroids[..., :3]).reshape(-1, rest_count, 3)
        # An index has 16 bits in red and green. Version 3 extends it to blue.
        channel_weights = np.array([1, 256, 65536 if self._version == 3 else 0, 0])
        return palette, self._read_pixels("shN", file_index=1) @ channel_weights

    def _interpolate_bounds(self, attribute: str, fractions: np.ndarray) -> np.ndarray:
        minimums = np.array(self._metadata[attribute]["mins"], float)
        maximums = np.array(self._metadata[attribute]["maxs"], float)
        return minimums + fractions * (maximums - minimums)

    def _dequantize_bytes(self, attribute: str, values: np.ndarray) -> np.ndarray:
        if self._version == 1:
            return self._interpolate_bounds(attribute, values / 255)
        return np.array(self._metadata[attribute]["codebook"], np.float32)[values]

    def _decode_quats(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (N, 4) RGBA bytes to quaternions in wxyz order."""
        if self._version == 3:
            # RGB is the rotation vector divided by π.
            vectors = (pixels[:, :3] - 128.0) / 127
            norms = np.linalg.norm(vectors, axis=1, keepdims=True)
            return np.hstack([np.cos(norms * np.pi / 2), vectors * np.sinc(norms / 2) * np.pi / 2])
        if (pixels[:, 3] < _FIRST_QUAT_MODE).any():
            raise ValueError("a quaternion has an unknown mode")
        return decode_smallest_three((pixels[:, :3] / 255 - 0.5) * np.sqrt(2), pixels[:, 3] - _FIRST_QUAT_MODE)
