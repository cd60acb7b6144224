import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splats.file_tools import assert_rejected, assert_same_splats, assert_transformed_splats, create_random_splats
from splats.usd_fixtures import ROOT_LAYER, create_stage, export_stage

from wandersplat.splats import load_splats
from wandersplat.splats.composition import select_splats
from wandersplat.splats.loader import list_external_files

SPLATS = create_random_splats()
TRANSFORM = np.eye(4)
TRANSFORM[:3] = np.column_stack([1.5 * Rotation.from_euler("xyz", [1, 2, 3]).as_matrix(), [500_000.125, 0, -3]])
TEXT_FIELD = b"""#usda 1.0
def ParticleField3DGaussianSplat "Field" {
    point3f[] positions = [(1, 2, 3)]
    quatf[] orientations = [(0, 1, 0, 0)]
    float[] opacities = [0.25, 0.5]
}"""


def test_sample_is_its_source_turned_about_z(shared):
    pytest.importorskip("pxr")
    source = select_splats(load_splats(shared("samples/formats/playbot5k.ply")), slice(500))
    actual = load_splats(shared("samples/formats/playbot500.usdz"))
    assert_transformed_splats(actual, source, np.diag([-1.0, -1, 1, 1]), tolerance=1e-6)
    np.testing.assert_allclose(actual.sh, load_splats(shared("samples/formats/playbot5k.glb")).sh[:500], atol=1e-4)


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize("suffix", ["usda", "usdc", "usd", "usdz"])
def test_each_container_gives_the_written_gaussians(tmp_path, suffix, is_half):
    stage, _ = create_stage(SPLATS, is_half=is_half)
    path = export_stage(stage, tmp_path / f"scene.{suffix}")
    assert_same_splats(load_splats(path), SPLATS, 1e-3 if is_half else 1e-5)
    assert_same_splats(load_splats(path.rename(tmp_path / "renamed")), SPLATS, 1e-3)


@pytest.mark.parametrize("suffix", ["usda", "usdc"])
def test_stage_transform_agrees_with_usd_core(tmp_path, suffix):
    stage, field = create_stage(SPLATS, TRANSFORM)
    from pxr import Gf, UsdGeom

    xformable = UsdGeom.Xformable(field)
    xformable.AddTranslateOp().Set((1, 2, 3))
    xformable.AddOrientOp().Set(Gf.Quatf(0.5, 0.5, -0.5, 0.5))
    xformable.AddRotateZYXOp().Set((10, 20, 30))
    xformable.AddScaleOp().Set((1, -1, 2))
    UsdGeom.SetStageMetersPerUnit(stage, 0.5)
    transform = np.diag([0.5, 0.5, 0.5, 1]) @ np.array(xformable.ComputeLocalToWorldTransform(0)).T
    assert_transformed_splats(load_splats(export_stage(stage, tmp_path / f"scene.{suffix}")), SPLATS, transform)


@pytest.mark.parametrize("suffix", ["usda", "usdc"])
def test_visible_referenced_fields_are_joined(tmp_path, suffix):
    export_stage(create_stage(SPLATS)[0], tmp_path / "part.usdc")
    low_degree_splats = create_random_splats(10, degree=1, seed=1)
    stage, _ = create_stage(low_degree_splats)
    from pxr import UsdGeom

    for name in ("Shown", "Hidden"):
        UsdGeom.Xform.Define(stage, f"/World/{name}").GetPrim().GetReferences().AddReference(
            str(tmp_path / "part.usdc")
        )
    UsdGeom.Xform.Get(stage, "/World/Hidden").MakeInvisible()
    UsdGeom.Camera.Define(stage, "/World/Camera").AddTranslateOp().Set((1, 2, 3), time=5)
    stage.GetRootLayer().UpdateCompositionAssetDependency(str(tmp_path / "part.usdc"), "./part.usdc")
    path = export_stage(stage, tmp_path / f"scene.{suffix}")

    loaded = load_splats(path)
    padded_sh = np.pad(low_degree_splats.sh, ((0, 0), (0, 12), (0, 0)))
    assert_same_splats(select_splats(loaded, slice(10)), replace(low_degree_splats, sh=padded_sh))
    assert_same_splats(select_splats(loaded, slice(10, None)), SPLATS)
    assert list_external_files(path) == ["part.usdc"]


def test_surfels_have_no_thickness(tmp_path):
    stage, _ = create_stage(SPLATS, is_surfel=True)
    loaded = load_splats(export_stage(stage, tmp_path / "scene.usdz"))
    assert_same_splats(loaded, replace(SPLATS, scales=SPLATS.scales * [1, 1, 0]))


def test_only_binary_layers_need_usd_core(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pxr", None)
    splats = load_splats(write_file(TEXT_FIELD))
    assert splats.means.tolist() == [[1, 2, 3]]
    assert splats.quats.tolist() == [[0, 1, 0, 0]]
    assert splats.scales.tolist() == [[1, 1, 1]]
    assert splats.opacities.tolist() == [0.25]
    assert_rejected(load_splats, write_file(b"PXR-USDC" + bytes(99), "binary"), r"pip install 'wandersplat\[usd\]'")


INVALID_FILE_BY_ERROR = {
    "orientations has 1 values; expected 2": TEXT_FIELD.replace(b"(1, 2, 3)", b"(1, 2, 3), (4, 5, 6)"),
    "animated": TEXT_FIELD.replace(b"positions = [(1, 2, 3)]", b"positions.timeSamples = {0: [(1, 2, 3)]}"),
    "without a Gaussian kernel": TEXT_FIELD.replace(b"3DGaussianSplat", b""),
    "no visible ParticleField": TEXT_FIELD.replace(b"(1, 2, 3)", b""),
    "SH degree 4": TEXT_FIELD.replace(b"}", b"int radiance:sphericalHarmonicsDegree = 4 }"),
    "no Gaussians": b'#usda 1.0\ndef Mesh "Floor" {}',
    "outside its directory": ROOT_LAYER.format("../part.usdc").encode(),
    "references part.usdc: no such file": ROOT_LAYER.format("part.usdc").encode(),
}


@pytest.mark.parametrize("expected_error", INVALID_FILE_BY_ERROR)
def test_invalid_or_unsupported_stage_is_rejected(write_file, expected_error):
    assert_rejected(load_splats, write_file(INVALID_FILE_BY_ERROR[expected_error]), expected_error)


def test_truncated_binary_layer_is_rejected(tmp_path, write_file):
    content = export_stage(create_stage(SPLATS)[0], tmp_path / "scene.usdc").read_bytes()
    for size_bytes in (8, 100, len(content) // 2, len(content) - 20):
        assert_rejected(load_splats, write_file(content[:size_bytes], f"{size_bytes}.usdc"), "truncated, corrupt")
