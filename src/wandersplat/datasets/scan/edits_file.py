"""The edits file, `SCAN.edits.json`: the scale and the map corrections that a user has set for a scan.

It applies whenever the scan is loaded without an episodes file. An episodes file holds a copy of the edits that its
episodes were made with, so a later edit changes neither its ground nor its scores.
"""

import json
import logging
import math
import reprlib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment, parse_up_vector
from wandersplat.datasets.scene import SCENE_KEY, SceneSource
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.navmesh.editing.edits import compute_edits_digest
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import read_json_file, write_text_atomically

FORMAT_VERSION = 1
EDITS_SUFFIX = ".edits.json"
MAX_LEVELLED_TILT_DEG = 25.0  # The stored up vector replaces a requested one that levelling could have turned into it.
MAX_UNLEVELLED_TILT_DEG = 0.01
_STORED_KEYS = ("up", "scale", "gaussians", "lod", "offset", "edits")
_logger = logging.getLogger(__name__)


def get_edits_path(scan_path: Path) -> Path:
    """Return the path of a scan's edits file, whether or not it exists."""
    return scan_path.with_name(scan_path.name + EDITS_SUFFIX)


def read_edits_file(scan_path: Path) -> ScanAlignment | None:
    """Return the frame and the edits that are stored beside a scan, or None without a file.

    Raises:
        InputError: If the file is invalid.
    """
    path = get_edits_path(scan_path)
    values = read_json_file(path)
    if values is None:
        return None
    if not isinstance(values, dict) or not {"format_version", "up"} <= values.keys() <= {
        "format_version",
        *_STORED_KEYS,
    }:
        raise InputError(
            f"{path} must hold an object with the keys format_version, {', '.join(_STORED_KEYS)}. Correct or delete it."
        )
    version = values.pop("format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: format_version is {reprlib.repr(version)}; the maximum supported is {FORMAT_VERSION}. "
            "Upgrade Wandersplat."
        )
    try:
        return ScanAlignment.from_json(values, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}. Correct or delete the file.") from None


def write_edits_file(scan_path: Path, alignment: ScanAlignment) -> None:
    """Atomically store the frame and the edits of `alignment` beside a scan, with one line for each edit."""
    values = replace(alignment, edits=()).to_json(scan_path.parent)
    header = {key: value for key, value in values.items() if key in _STORED_KEYS}
    header_text = json.dumps({"format_version": FORMAT_VERSION} | header).removesuffix("}")
    edit_lines = ",\n".join(msgspec.json.encode(edit).decode() for edit in alignment.edits)
    write_text_atomically(get_edits_path(scan_path), f'{header_text}, "edits": [\n{edit_lines}\n]}}\n')


def apply_edits_file(
    scan_path: Path, alignment: ScanAlignment, options: AlignmentOptions, gaussian_count: int
) -> ScanAlignment | None:
    """Return `alignment` with the frame and the edits of the scan's edits file, or None if there is no such file.

    Args:
        scan_path: The scan.
        alignment: Supplies the source of the ground and the level of detail.
        options: The user's request. Its scale replaces the stored one, and the edits are scaled with the scan.
        gaussian_count: The number of Gaussians in the scan.

    Raises:
        InputError: If the file is invalid, or was made for another scan or another up vector.
    """
    stored = read_edits_file(scan_path)
    if stored is None:
        return None
    path = get_edits_path(scan_path)
    if stored.lod == alignment.lod and stored.gaussians not in (None, gaussian_count):
        raise InputError(
            f"{path} was made for a scan of {stored.gaussians!r:.20} Gaussians, but {scan_path} has {gaussian_count}. "
            'Delete the edits file or, if this is a copy of that scan in the same frame, remove its key "gaussians".'
        )
    stored_up = np.array(stored.up)
    if options.up is None:
        tilt_cosine = 1.0 if options.level else np.abs(stored_up).max()
    else:
        tilt_cosine = parse_up_vector(options.up) @ stored_up
    if tilt_cosine < math.cos(math.radians(MAX_LEVELLED_TILT_DEG if options.level else MAX_UNLEVELLED_TILT_DEG)):
        raise InputError(
            f"{path} was made with the up vector {np.round(stored_up, 3).tolist()}, which the options up and level "
            "contradict. Remove those options, or delete the edits file."
        )
    stored = stored.change_scale(stored.scale if options.scale is None else alignment.scale)
    return replace(
        alignment,
        up=stored.up,
        scale=float(stored.scale),
        offset=stored.offset,
        gaussians=gaussian_count,
        edits=stored.edits,
    )


def has_same_edits(first: ScanAlignment, second: ScanAlignment) -> bool:
    """Return whether two alignments have the same scale and the same edits."""
    return first.scale == second.scale and compute_edits_digest(first.edits) == compute_edits_digest(second.edits)


def warn_if_outdated(source: SceneSource) -> None:
    """Log a warning if the edits file of a scan differs from the alignment that its episodes file stores."""
    scan_path = source.locations[SCENE_KEY]
    alignment = source.alignment
    try:
        stored = read_edits_file(scan_path)
    except InputError as error:  # The episodes do not depend on that file.
        _logger.warning("%s", error)
        return
    if stored and alignment and not has_same_edits(stored, alignment):
        _logger.warning(
            f"{source.episodes_path} keeps the ground that it was made with (scale {alignment.scale:g}, "
            f"{len(alignment.edits)} edits), and does not use {get_edits_path(scan_path)} (scale {stored.scale:g}, "
            f"{len(stored.edits)} edits). To use the edits, sample new episodes, or convert these with "
            "`wandersplat map SCAN --update-episodes FILE --out NEW_FILE`."
        )
