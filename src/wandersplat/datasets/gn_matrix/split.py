"""Reading of a GN-Matrix split, in GN0's episode order."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.datasets.gn_matrix.map_frame import MapFrame, read_map_frame
from wandersplat.datasets.scene import Episode
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError, open_data_file
from wandersplat.utils.identifiers import validate_scene_id

MAX_ROWS = 5_000_000
MAX_DECODED_BYTES = 8 << 30
MAX_EXPANSION_RATIO = 1000
ALWAYS_ALLOWED_DECODED_BYTES = 256 << 20
ROWS_PER_BATCH = 128
MAX_MAGNITUDE = 1e9
PATH_TOLERANCE_PX = 1.0  # Between the world columns and the pixel columns of a path.
GN0_SHUFFLE_SEED = 42
SCALAR_COLUMNS = ("start_world_x", "start_world_y", "goal_world_x", "goal_world_y", "start_facing_heading_degrees")
PATH_COLUMNS = ("path_raster_world_x", "path_raster_world_y", "path_raster_pixel_x", "path_raster_pixel_y")


type Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class SplitScene:
    """The selected episodes of one scene.

    Attributes:
        scene_id: Name of the scene directory.
        episodes: The episodes, in GN0's order.
        error: Why the scene must not be scored: its map is unreadable or inconsistent with the rows. Otherwise None.
    """

    scene_id: str
    episodes: list[Episode]
    error: str | None


def read_split(
    path: Path,
    scenes_dir: Path,
    *,
    instruction_column: str = "grounded_instruction",
    goal_radius_m: float = 3.0,
    start: int = 0,
    end: int | None = None,
) -> list[SplitScene]:
    """Read a range of a split's episodes, grouped by scene.

    Args:
        path: The Parquet file.
        scenes_dir: Directory that contains the InteriorGS scene directories.
        instruction_column: Column that supplies the policy's instruction.
        goal_radius_m: Success distance of every episode.
        start: Index of the first episode, in GN0's order.
        end: Exclusive end index, or None for all remaining episodes.

    Raises:
        InputError: If `scenes_dir` does not exist, or the file is missing or invalid.
    """
    if not scenes_dir.is_dir():
        raise InputError(f"{scenes_dir}: no such directory. SCENES_DIR must contain the InteriorGS scene directories.")
    rows_by_scene: dict[str, list[Row]] = defaultdict(list)
    with open_data_file(path, if_missing="Check DATA_PATH, which is relative to the working directory.") as data:
        table = _read_table(data, ("scene", "trajectory_id", instruction_column, *SCALAR_COLUMNS, *PATH_COLUMNS))
        scene_ids = [_format_id(value) for value in table["scene"].to_pylist()]
        row_indices = compute_gn0_order(scene_ids)[start:end]
        for row_index, row in zip(row_indices, _extract_rows(table, row_indices, instruction_column), strict=True):
            rows_by_scene[scene_ids[row_index]].append(row)

    scenes = []
    for scene_id, rows in rows_by_scene.items():
        validate_scene_id(scene_id)
        episodes = [_create_episode(scene_id, row, goal_radius_m) for row in rows]
        scenes.append(SplitScene(scene_id, episodes, _find_scene_error(path, scenes_dir / scene_id, rows)))
    return scenes


def compute_gn0_order(scene_ids: list[str]) -> list[int]:
    """Return the row indices in the order to which GN0's `--start-idx` and `--end-idx` refer.

    GN0 sorts the 1-based row numbers as strings, shuffles them, and groups them by scene in order of first appearance.

    Args:
        scene_ids: The scene of each row.
    """
    sorted_indices = sorted(range(len(scene_ids)), key=lambda row_index: str(row_index + 1))
    indices_by_scene: dict[str, list[int]] = defaultdict(list)
    for position in np.random.RandomState(GN0_SHUFFLE_SEED).permutation(len(scene_ids)):
        row_index = sorted_indices[position]
        indices_by_scene[scene_ids[row_index]].append(row_index)
    return [row_index for row_indices in indices_by_scene.values() for row_index in row_indices]


def _read_table(data: memoryview, column_names: tuple[str, ...]) -> Any:
    """Decode the named columns, ignoring case and surrounding whitespace in the file's column names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet_file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)))
        stored_names = {name.strip().lower(): name for name in parquet_file.schema_arrow.names}
        for name in column_names:
            if name.lower() not in stored_names:
                raise FormatError(f"has no column {name}. Its columns are {', '.join(stored_names)[:600]}.")
        if parquet_file.metadata.num_rows > MAX_ROWS:
            raise FormatError(f"exceeds the limit of {MAX_ROWS:,} rows. Divide it into several files.")

        # Run-length encoding hides the decoded size, so the limit is enforced while decoding.
        remaining_bytes = min(max(ALWAYS_ALLOWED_DECODED_BYTES, MAX_EXPANSION_RATIO * len(data)), MAX_DECODED_BYTES)
        selected_names = [stored_names[name.lower()] for name in column_names]
        batches = []
        for batch in parquet_file.iter_batches(ROWS_PER_BATCH, columns=selected_names):
            remaining_bytes -= batch.nbytes
            if remaining_bytes < 0:
                raise FormatError(
                    f"unpacks to over {MAX_DECODED_BYTES >> 30} GiB or {MAX_EXPANSION_RATIO} times its size, which "
                    "are the limits. Divide it into several files."
                )
            batches.append(batch)
        table = pa.Table.from_batches(batches) if batches else parquet_file.schema_arrow.empty_table()
        table = pa.table({name: table[stored_names[name.lower()]] for name in column_names})
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise FormatError(f"is not a readable Parquet file ({str(error)[:100]}). {CORRUPT_FILE_ADVICE}") from None
    for name in column_names:
        if table[name].null_count:
            row_number = table[name].to_pylist().index(None) + 1
            raise FormatError(f"row {row_number} has no {name}. Set the value or remove the row.")
    return table


def _extract_rows(table: Any, row_indices: list[int], instruction_column: str) -> list[Row]:
    import pyarrow as pa

    table = table.take(pa.array(row_indices, pa.int64()))
    columns = {
        "id": [_format_id(value) for value in table["trajectory_id"].to_pylist()],
        "instruction": table[instruction_column].to_pylist(),
        **{name: _extract_numeric_column(table, name) for name in SCALAR_COLUMNS + PATH_COLUMNS},
    }
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for row_index, row in zip(row_indices, rows, strict=True):
        if len({len(row[name]) for name in PATH_COLUMNS}) > 1:
            raise FormatError(f"in row {row_index + 1}, the four path columns differ in length. Correct the row.")
    return rows


def _extract_numeric_column(table: Any, name: str) -> Any:
    """Return one float64 per row for a scalar column, and one float64 array per row for a path column."""
    import pyarrow as pa

    is_path = name in PATH_COLUMNS
    expected_type = pa.list_(pa.float64()) if is_path else pa.float64()
    try:
        column = table[name].cast(expected_type).combine_chunks()
    except pa.ArrowException:
        raise FormatError(f"column {name} has type {table[name].type}, expected {expected_type}.") from None
    values = (column.flatten() if is_path else column).to_numpy(zero_copy_only=False)
    if not (np.abs(values) < MAX_MAGNITUDE).all():
        raise FormatError(
            f"column {name} contains NaN, null or a magnitude of at least {MAX_MAGNITUDE:g}. Correct those rows."
        )
    if not is_path:
        return values
    end_offsets = column.value_lengths().to_numpy().cumsum()
    return np.split(values, end_offsets)[:-1]


def _format_id(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def _find_scene_error(split_path: Path, directory: Path, rows: list[Row]) -> str | None:
    try:
        frame = read_map_frame(directory)
    except InputError as error:
        return str(error)
    for row in rows:
        deviation_px = _compute_path_deviation_px(frame, row)
        if deviation_px > PATH_TOLERANCE_PX:
            return (
                f"{split_path}: the world and pixel paths of {directory.name}_{row['id']} are {deviation_px:.1f} "
                f"pixels apart on the map in {directory}. Check that the split and the scene are from one release."
            )
    return None


def _compute_path_deviation_px(frame: MapFrame, row: Row) -> float:
    path_m = np.column_stack([row["path_raster_world_x"], row["path_raster_world_y"]])
    stored_pixels = np.column_stack([row["path_raster_pixel_x"], row["path_raster_pixel_y"]])
    expected_pixels = np.clip(frame.to_fractional_pixels(path_m), 0, frame.size_px - 1)
    return float(np.abs(expected_pixels - stored_pixels).max(initial=0))


def _create_episode(scene_id: str, row: Row, goal_radius_m: float) -> Episode:
    path_x_m = row["path_raster_world_x"]
    path_m = np.column_stack([path_x_m, row["path_raster_world_y"], np.zeros(len(path_x_m))])
    return Episode(
        id=row["id"],
        scene_id=scene_id,
        start_m=np.array([row["start_world_x"], row["start_world_y"], 0.0]),
        start_heading_rad=math.radians(row["start_facing_heading_degrees"]),
        goal_m=np.array([row["goal_world_x"], row["goal_world_y"], 0.0]),
        goal_radius_m=goal_radius_m,
        reference_path_m=path_m if len(path_m) else None,
        instruction=str(row["instruction"]),
    )
