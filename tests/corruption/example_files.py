"""A valid example of each file format that has no fuzz test beside its reader, and the call that reads it."""

import contextlib
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import trimesh
from navmesh.colliders import create_floor
from splats.file_tools import create_random_splats, create_zip, read_zip_members
from splats.format_fixtures import create_sog_members

import wandersplat as ws
from wandersplat.api.reports import write_report
from wandersplat.cli.results import print_results
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig
from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.gn_matrix import writer
from wandersplat.datasets.gn_matrix.labels import load_labels
from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.datasets.gn_matrix.split import read_split
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.scene import load_scan
from wandersplat.datasets.selection import read_scene_list
from wandersplat.datasets.wanderland.download import read_manifest
from wandersplat.navmesh import Body
from wandersplat.policies.checkpoints import read_residual_metadata
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.gn0_actions import ChunkConfig, parse_action_chunk
from wandersplat.policies.remote.serialization import ProtocolError, pack_message, unpack_message
from wandersplat.policies.vlm.prompts import read_prompt
from wandersplat.runs.results import read_results

TESTS_DIRECTORY = Path(__file__).parents[1]
Z_UP = (0, 0, 1)


def write_examples():
    """Write the examples into the working directory. Return, by path, a function that reads the file at that path."""
    return {
        **_write_dataset_examples(),
        **_write_run_examples(),
        **_write_mesh_examples(),
        **_write_splat_examples(),
        **_write_config_examples(),
        **_write_policy_examples(),
    }


def _write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _write_dataset_examples():
    generated = generate("flat", num_gaussians=300, size_m=(7, 6), sh_degree=0)
    scene_directory = Path("interiorgs/a")
    writer.write_scene(scene_directory, generated)
    writer.write_split(Path("split.parquet"), writer.sample_rows(scene_directory, count=2))
    # Without compression, a mutation changes values instead of only breaking the compressed stream.
    pq.write_table(pq.read_table("split.parquet"), "split.parquet", compression="none")
    episodes = sample_episodes(generated.scene("a"), count=2, length_m=(1, 2))
    wanderland.write_episodes("episodes.json", episodes, ScanAlignment(Z_UP))
    ws.Ground.from_occupancy(np.ones((9, 9), bool)).save("ground.npz")
    _write_file("manifest.csv", "scene_id,quality_tier,data_path\na,showcase,data/a\nb,x,\n")

    def read_occupancy_map(path):
        return load_scene(path.parent, Body(), include_splats=False)

    return {
        "interiorgs/a/occupancy.json": read_occupancy_map,
        "interiorgs/a/occupancy.png": read_occupancy_map,
        "interiorgs/a/labels.json": lambda path: load_labels(path, np.eye(4)),
        "split.parquet": lambda path: read_split(path, Path("interiorgs")),
        "episodes.json": lambda path: wanderland.read_episodes_file(path, None),
        "ground.npz": lambda path: ws.Ground.load(path).distance((0.1, 0.1), (0.3, 0.3)),
        "manifest.csv": read_manifest,
    }


def _write_run_examples():
    run_files = json.loads((TESTS_DIRECTORY / "runs/directory_version_1.json").read_text())
    locations = {"dataset.split": "../split.parquet", "dataset.scenes_dir": "../interiorgs"}
    run_files["records/s2/source.json"] = json.dumps(locations)
    for name, content in run_files.items():
        _write_file(f"run/{name}", content)
    _write_file("results.json", (TESTS_DIRECTORY / "runs/format_version_1.json").read_text())
    readers = {f"run/{name}": _read_run_directory for name in run_files}
    readers["results.json"] = lambda path: read_results(path).summary()
    return readers


def _read_run_directory(_corrupt_path):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for output_format in ("table", "json", "csv"):
            print_results([Path("run")], output_format=output_format)
    write_report(ws.load_run("run"), Path("report.html"), {}, device="cpu", include_renders=False)


def _write_mesh_examples():
    def read_mesh(path):
        return load_scan(path, ScanAlignment(Z_UP, mesh=path), "a", Body(), create_random_splats())

    mesh = trimesh.Trimesh(*create_floor(0, 2, 0, 2))
    readers = {}
    for file_type in ("obj", "ply", "glb", "stl"):
        _write_file(f"mesh.{file_type}", mesh.export(file_type=file_type))
        readers[f"mesh.{file_type}"] = read_mesh
    return readers


def _write_splat_examples():
    for name, content in create_sog_members().items():
        _write_file(f"sog/{name}", content)
    leaf = {"lods": {"0": {"file": 0, "offset": 0, "count": 1}}}
    streamed_metadata = {"lodLevels": 1, "filenames": ["meta.json"], "tree": {"children": [leaf]}}
    _write_file("sog/lod-meta.json", json.dumps(streamed_metadata))

    mean_and_scale = struct.pack("<6f", 1, 1, 1, 1, 1, 1)
    rgba = bytes([9, 9, 9, 9])
    identity_quat = bytes([255, 128, 128, 128])
    _write_file("scene.splat", (mean_and_scale + rgba + identity_quat) * 30)
    return dict.fromkeys(["sog/meta.json", "sog/lod-meta.json", "scene.splat"], ws.load_splats)


def _write_config_examples():
    _write_file("scene_list.txt", "a\nb # comment\n")
    packaged_experiment = Path(ws.__file__).parent / "configs/gn_bench/interiorgs/test_seen.yaml"
    _write_file("experiment.yaml", packaged_experiment.read_text())
    return {
        "scene_list.txt": read_scene_list,
        "experiment.yaml": lambda path: resolve_config(EvaluationConfig, ["policy=oracle", f"exp_config={path}"]),
    }


def _write_policy_examples():
    _write_file("prompts.py", "PREFIX = 'Go: '\nPROMPT = (PREFIX + '{INSTRUCTION_TEXT}').strip()\n")
    _write_file("reply.msgpack", pack_message({"actions": np.ones((2, 3), np.float32), "action_type": "nav_delta"}))
    with tarfile.open(TESTS_DIRECTORY / "stored_data/release_0_2_0.tar.xz") as release:
        checkpoint_members = read_zip_members(release.extractfile("./residual.zip").read())
    _write_file("model.zip", create_zip({"wandersplat.json": checkpoint_members["wandersplat.json"]}))
    return {
        "prompts.py": lambda path: read_prompt(path, "PROMPT"),
        "reply.msgpack": _read_server_reply,
        "model.zip": read_residual_metadata,
    }


def _read_server_reply(path):
    try:
        return parse_action_chunk(unpack_message(path.read_bytes()), ChunkConfig())
    except (ProtocolError, InvalidReplyError) as error:  # `RemotePolicy` handles exactly these two.
        raise ws.InputError("invalid reply") from error
