"""The workflow of docs/scans.md, from a file of Gaussians to scores."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from scans.room_fixtures import create_bedroom
from scipy.spatial.transform import Rotation

from wandersplat.datasets.generated import generate
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.splats import load_splats, save_ply
from wandersplat.splats.ply_writer import write_compressed_ply

SCENE_ID = "mon café"
SCAN_NAME = f"{SCENE_ID}.ply"
WORLD_TO_FILE = Rotation.from_euler("xz", (96, 4), degrees=True).as_matrix()  # -y is up, with a tilt.
UNITS_PER_M = 2
ALIGNMENT_FLAGS = ("--up", "-y", "--scale", "0.5")
DATA_OVERRIDES = (f"env.scene={SCAN_NAME}", "env.episodes_json=e.json")


@pytest.fixture(scope="module")
def apartment():
    return generate("flat", seed=5, num_gaussians=60_000, size_m=(9, 8), sh_degree=1)


@pytest.fixture(autouse=True)
def _scan_file(apartment, tmp_path):
    splats = rotate_splats(apartment.splats, WORLD_TO_FILE)
    save_ply(
        tmp_path / SCAN_NAME, replace(splats, means=UNITS_PER_M * splats.means, scales=UNITS_PER_M * splats.scales)
    )


def transform_to_file(points_m):
    return UNITS_PER_M * points_m @ WORLD_TO_FILE.T


def write_labels(path, objects):
    labels = []
    for scene_object in objects:
        corners = transform_to_file(scene_object.corners_m).tolist()
        bounding_box = [dict(zip("xyz", corner, strict=True)) for corner in corners]
        labels.append({"label": scene_object.label, "bounding_box": bounding_box})
    path.write_text(json.dumps(labels))


def test_inspect_detects_alignment_and_renders_preview(wandersplat, apartment, tmp_path):
    output = wandersplat("inspect", SCAN_NAME, "--scale", 0.5).stdout
    summary = dict(line.split(None, 1) for line in output.splitlines())
    assert summary["Gaussians"].startswith("60,000")
    assert summary["Up"].startswith("-y, levelled by 7.2")
    assert float(summary["Walkable"].split()[0]) == pytest.approx(apartment.scene("").ground.area_m2, rel=0.05)
    assert summary["Up"].endswith("(detected)")
    assert summary["Scale"].startswith("0.5 is plausible")
    preview = np.asarray(Image.open(tmp_path / summary["Picture"]))
    eye_level_views = preview[1000:1200, 20:-20]
    assert eye_level_views.mean() > 80
    assert eye_level_views.std() > 20


def test_oracle_solves_sampled_episodes_and_changed_alignment_cannot_resume(wandersplat, results, apartment, tmp_path):
    write_labels(tmp_path / "labels.json", apartment.objects)
    sampling_flags = ("--count", 12, "--min-detour", 1.1, "--labels", "labels.json")
    sampling_command = ("episodes", SCAN_NAME, *ALIGNMENT_FLAGS, *sampling_flags, "--out", "e.json")
    wandersplat(*sampling_command)
    wandersplat(*sampling_command)
    assert "has other content" in wandersplat(*sampling_command, "--seed", 1, code=2).stderr

    benchmark_command = ("benchmark", *DATA_OVERRIDES, "policy=oracle", "output.dir=D")
    wandersplat(*benchmark_command)
    scene_results = results(SCENE_ID, "D")
    assert scene_results["summary"]["num_success"] == 12
    assert scene_results["summary"]["num_dataset_routes_accepted"] == 12
    for episode in scene_results["episodes"]:
        start_m = episode["trajectory"]["positions_m"][0]
        euclidean_distance_m = np.linalg.norm(np.subtract(start_m, episode["goal_m"])[:2])
        assert episode["geodesic_distance"] == pytest.approx(episode["trajectory"]["goal_distances_m"][0])
        assert episode["geodesic_distance"] >= max(3, 1.1 * euclidean_distance_m - 1e-6)
        assert abs(start_m[2]) < 0.03
        assert episode["start_shift_m"] < 1e-9
    assert sum("past the" in episode["instruction"] for episode in scene_results["episodes"]) >= 6

    episodes_path = tmp_path / "e.json"
    episodes_path.write_text(episodes_path.read_text().replace('"scale": 0.5', '"scale": 0.51'))
    assert "mismatch" in wandersplat(*benchmark_command, code=2).stderr


def test_train_accepts_scan_and_episodes_file(wandersplat, tmp_path):
    pytest.importorskip("stable_baselines3")
    wandersplat("episodes", SCAN_NAME, *ALIGNMENT_FLAGS, "--count", 4, "--out", "e.json")
    camera_overrides = ("env.width=32", "env.height=18")
    ppo_overrides = ("train.num_envs=2", "train.ppo.n_steps=16", "train.ppo.batch_size=32", "train.n_timesteps=32")
    wandersplat("train", *DATA_OVERRIDES, "policy=straight", *camera_overrides, *ppo_overrides)
    assert len(list(tmp_path.glob("checkpoints/*/model.zip"))) == 1


@pytest.mark.parametrize("suffix", ["obj", "glb"])
def test_mesh_path_is_relative_to_episodes_file(wandersplat, results, apartment, tmp_path, suffix):
    mesh_path = f"a/collider.{suffix}"
    (tmp_path / "a").mkdir()
    trimesh.Trimesh(transform_to_file(apartment.vertices_m), apartment.triangles).export(tmp_path / mesh_path)
    process = wandersplat(
        "episodes", SCAN_NAME, *ALIGNMENT_FLAGS, "--mesh", mesh_path, "--count", 3, "--out", "a/e.json"
    )
    assert f"{apartment.scene('').ground.area_m2:.0f} m²" in process.stdout
    shutil.move(tmp_path / "a", tmp_path / "b")
    wandersplat("benchmark", f"env.scene={SCAN_NAME}", "env.episodes_json=b/e.json", "policy=oracle")
    assert results(SCENE_ID)["summary"]["num_success"] == 3
    assert "mesh" in results(SCENE_ID)["data"]


def test_errors_for_unusable_scans_suggest_working_flags(wandersplat, tmp_path):
    message = wandersplat("inspect", SCAN_NAME, "--up", "-y", "--scale", 0.01, code=2).stderr
    for expected_text in ("nothing is walkable", "--scale", "--ground-plane 0.00", "--mesh"):
        assert expected_text in message
    assert "a level plane" in wandersplat("inspect", SCAN_NAME, *ALIGNMENT_FLAGS, "--ground-plane", 0).stdout
    save_ply(tmp_path / "cube.ply", create_bedroom(0, is_furnished=False))
    assert "up axis is ambiguous" in wandersplat("inspect", "cube.ply", code=2).stderr


def test_episodes_file_without_alignment_is_rejected_for_scan(wandersplat, data_directory):
    overrides = (f"env.scene={SCAN_NAME}", f"env.episodes_json={data_directory}/flat_1/episodes.json")
    assert "wandersplat episodes" in wandersplat("benchmark", *overrides, "policy=oracle", code=3).stderr


def test_episodes_run_in_converted_copy_but_not_in_another_scan(wandersplat, results, tmp_path):
    wandersplat("episodes", SCAN_NAME, *ALIGNMENT_FLAGS, "--count", 3, "--out", "e.json")
    write_compressed_ply(tmp_path / "copy.ply", load_splats(tmp_path / SCAN_NAME))
    wandersplat("benchmark", "env.scene=copy.ply", "env.episodes_json=e.json", "policy=oracle")
    assert results(SCENE_ID)["summary"]["num_success"] == 3
    save_ply(tmp_path / SCAN_NAME, generate("flat", num_gaussians=50_000, size_m=(9, 8), sh_degree=0).splats)
    process = wandersplat("benchmark", *DATA_OVERRIDES, "policy=oracle", "output.dir=D", code=3)
    assert "created in a scan of 60000" in process.stderr


def test_scene_with_collider_stores_no_alignment(wandersplat, results, data_directory, tmp_path):
    wandersplat("episodes", data_directory / "flat_1/scene.usdz", "--count", 3, "--out", "e.json")
    assert "scan" not in json.loads((tmp_path / "e.json").read_text())
    wandersplat("benchmark", "scene_id=flat_1", "env.episodes_json=e.json", "policy=oracle")
    assert results()["summary"]["num_success"] == 3


@pytest.mark.usefixtures("gn_data")
def test_oracle_solves_split_sampled_from_interiorgs_directory(wandersplat):
    output = wandersplat("episodes", "data/scene_datasets/InteriorGS", "--count", 4, "--out", "mine.parquet").stdout
    _, _, suggested_arguments = output.partition("with: wandersplat ")
    wandersplat(*suggested_arguments.split(), "--result-dir", "D")
    scores = json.loads(wandersplat("results", "D", "--format", "json").stdout)
    assert scores["episodes"] == 12
    assert scores["success_count"] == 12
