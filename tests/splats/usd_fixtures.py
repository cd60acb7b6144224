"""USD particle fields, written by usd-core in the layout of 3DGRUT's exporter."""

import math

import numpy as np
import pytest
from splats.file_tools import create_zip

ROOT_LAYER = '#usda 1.0\n(metersPerUnit = 1)\ndef Xform "World" {{ over "gaussians" (references = @{}@) {{}} }}'


def create_stage(splats, transform=None, *, is_half=False, is_surfel=False):
    """Return a stage and its particle field. `transform` is the (4, 4) transform of the field's parent."""
    pytest.importorskip("pxr")
    from pxr import Gf, Usd, UsdGeom, UsdVol, Vt

    stage = Usd.Stage.CreateInMemory()
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/World").GetPrim())
    parent = UsdGeom.Xform.Define(stage, "/World/Gaussians")
    if transform is not None:
        parent.AddTransformOp().Set(Gf.Matrix4d(transform.T.tolist()))
    schema = UsdVol.ParticleField if is_surfel else UsdVol.ParticleField3DGaussianSplat
    field = schema.Define(stage, "/World/Gaussians/gaussians").GetPrim()
    if is_surfel:
        field.AddAppliedSchema("ParticleFieldKernelGaussianSurfletAPI")
        for name in ("Position", "Orientation", "Scale", "Opacity", "SphericalHarmonics"):
            field.AddAppliedSchema(f"ParticleField{name}AttributeAPI")

    vector_type = Vt.Vec3hArray if is_half else Vt.Vec3fArray
    quat_type = Gf.Quath if is_half else Gf.Quatf
    dtype = np.float16 if is_half else np.float32
    arrays = {
        "positions": vector_type.FromNumpy(dtype(splats.means)),
        "orientations": [quat_type(*quat) for quat in splats.quats.tolist()],
        "scales": vector_type.FromNumpy(dtype(splats.scales)),
        "opacities": splats.opacities.tolist(),
        "radiance:sphericalHarmonicsCoefficients": vector_type.FromNumpy(dtype(splats.sh.reshape(-1, 3))),
    }
    for name, values in arrays.items():
        field.GetAttribute(name + "h" * is_half).Set(values)
    field.GetAttribute("radiance:sphericalHarmonicsDegree").Set(math.isqrt(splats.sh.shape[1]) - 1)
    return stage, field


def export_stage(stage, path):
    """Write a bare layer or, if `path` is a .usdz, a package of a text root layer and a binary layer."""
    layer_path = path.with_name("gaussians.usdc") if path.suffix == ".usdz" else path
    stage.GetRootLayer().Export(str(layer_path))
    if path.suffix == ".usdz":
        members = {"default.usda": ROOT_LAYER.format(layer_path.name), layer_path.name: layer_path.read_bytes()}
        path.write_bytes(create_zip(members))
        layer_path.unlink()
    return path
