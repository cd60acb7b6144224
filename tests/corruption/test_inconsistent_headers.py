"""Small files that declare or expand to a huge size are rejected, under a memory limit that loading would exceed."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from splats.file_tools import NON_DATA_FILES, create_random_splats, create_zip
from splats.format_fixtures import create_sog_members, create_spz

from wandersplat.datasets.gn_matrix.split import PATH_COLUMNS, SCALAR_COLUMNS
from wandersplat.splats import save_ply

MEMORY_LIMITED_CLI = """
import resource

limit_bytes = 1200 << 20
resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))

from wandersplat.cli.main import main

main()
"""
INPUT_ERROR_EXIT_CODE = 2

# Each command reads the file `input` in another role.
SPLATS_COMMAND = "inspect input --up z"
MESH_COMMAND = "inspect scene.ply --up z --mesh input.ply"
EPISODES_COMMAND = "benchmark policy=oracle env.scene=scene.ply env.episodes_json=input"
SPLIT_COMMAND = "evaluate --policy oracle dataset.split=input dataset.scenes_dir=."
EXPERIMENT_COMMAND = "evaluate --exp-config input"
CHECKPOINT_COMMAND = (
    "benchmark policy=residual policy.checkpoint=input env.scene=scene.ply env.episodes_json=valid.json"
)

VALID_EPISODE = {
    "episode_id": 1,
    "start_position": [0, 0, 0],
    "start_rotation": [0, 0, 0, 1],
    "goals": [{"position": [1, 0, 0], "radius": 1}],
}


class Case(NamedTuple):
    command: str
    create_content: Callable[[], bytes]
    expected_error: str


def create_truncated_ply(vertex_count, property_names):
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {vertex_count}"]
    lines += [f"property float {name}" for name in property_names]
    lines.append("end_header\n")
    return "\n".join(lines).encode() + b"x" * 99


def create_oversized_spz():
    return gzip.compress(gzip.decompress(create_spz()) + bytes(256 << 20), compresslevel=1)


def create_zip_bomb(member_name):
    """Return an archive whose only member decompresses to 1,600 MiB."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member_name, "w") as member,
    ):
        for _ in range(100):
            member.write(bytes(16 << 20))
    return buffer.getvalue()


def create_sog_with_oversized_image():
    """Return a SOG in which a PNG of one pixel declares 9,000 x 9,000 pixels."""
    buffer = io.BytesIO()
    Image.new("RGBA", (1, 1)).save(buffer, "PNG")
    png = buffer.getvalue()
    header_chunk = b"IHDR" + struct.pack(">II", 9000, 9000) + png[24:29]
    patched_png = png[:12] + header_chunk + struct.pack(">I", zlib.crc32(header_chunk)) + png[33:]
    return create_zip(create_sog_members() | {"high.webp": patched_png})


def create_parquet_bomb():
    row_count = 128
    path_length = 10_000
    paths = pa.ListArray.from_arrays(np.arange(row_count + 1) * path_length, np.zeros(row_count * path_length))
    columns = {name: [0] * row_count for name in ("scene", "trajectory_id", "grounded_instruction", *SCALAR_COLUMNS)}
    table = pa.table(columns | dict.fromkeys(PATH_COLUMNS, paths))
    buffer = io.BytesIO()
    pq.write_table(pa.concat_tables([table] * 40), buffer)
    return buffer.getvalue()


def create_yaml_alias_bomb():
    """Return YAML in which each of 13 anchors repeats the previous one nine times."""
    lines = ["a0: &a0 [1]"]
    for level in range(1, 14):
        aliases = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} [{aliases}]")
    lines.append("TASK_CONFIG: {DATASET: {DATA_PATH: *a13}}")
    return "\n".join(lines).encode()


CASES = {
    "PLY count above the limit": Case(
        SPLATS_COMMAND, lambda: create_truncated_ply(2**40, ["x", "f_dc_0"]), "the limit is 100,000,000"
    ),
    "PLY count": Case(SPLATS_COMMAND, lambda: create_truncated_ply(99_000_000, ["x", "f_dc_0"]), "truncated"),
    "SPZ count": Case(SPLATS_COMMAND, lambda: create_spz(count=90_000_000), "decompression bomb"),
    "gzip bomb": Case(SPLATS_COMMAND, create_oversized_spz, "too long"),
    "USDZ bomb": Case(SPLATS_COMMAND, lambda: create_zip_bomb("scene.usda"), "decompression bomb"),
    "SOG count": Case(
        SPLATS_COMMAND, lambda: create_zip(create_sog_members(version=2, count=15_000_000)), "decompression bomb"
    ),
    "SOG image size": Case(SPLATS_COMMAND, create_sog_with_oversized_image, "image is too large"),
    "nested USD": Case(
        SPLATS_COMMAND, lambda: create_zip({"a.usda": b"#usda 1.0\n" + b'def "a" {' * 100_000}), "nesting exceeds"
    ),
    "nested SOG": Case(SPLATS_COMMAND, lambda: b'{"means":' * 100_000, "corrupt SOG"),
    "mesh count": Case(MESH_COMMAND, lambda: create_truncated_ply(2**40, ["x", "y", "z"]), "not a readable mesh"),
    "nested episodes": Case(EPISODES_COMMAND, lambda: b"[" * 1_000_000, "nested too deeply"),
    "Parquet bomb": Case(SPLIT_COMMAND, create_parquet_bomb, "times its size"),
    "YAML aliases": Case(EXPERIMENT_COMMAND, create_yaml_alias_bomb, "more than 100,000 values"),
    "nested YAML": Case(EXPERIMENT_COMMAND, lambda: b"a: " + b"[" * 100_000, "Correct the YAML"),
    "checkpoint bomb": Case(CHECKPOINT_COMMAND, lambda: create_zip_bomb("wandersplat.json"), "decompression bomb"),
    **{
        error: Case(SPLATS_COMMAND, lambda content=content: content, error) for error, content in NON_DATA_FILES.items()
    },
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to all allocations")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_file_is_rejected_with_one_line_error_under_memory_limit(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(variable, "1")  # Each thread's stack counts towards the limit.
    save_ply("scene.ply", create_random_splats())
    (tmp_path / "valid.json").write_text(json.dumps([VALID_EPISODE]))
    (tmp_path / "input").write_bytes(case.create_content())
    (tmp_path / "input.ply").symlink_to("input")

    command = [sys.executable, "-c", MEMORY_LIMITED_CLI, *case.command.split()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == INPUT_ERROR_EXIT_CODE, process.stderr[-600:]
    assert case.expected_error in process.stderr
    assert process.stderr.count("\n") == 1
