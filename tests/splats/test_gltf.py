import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splats.file_tools import (
    assert_rejected,
    assert_same_splats,
    assert_transformed_splats,
    create_random_splats,
    fuzz_reader,
    mutate_bytes,
)
from splats.format_fixtures import create_spz
from splats.gltf_fixtures import EXTENSION, create_attributes, create_gltf, encode_glb

from wandersplat.render.gaussian_math import evaluate_sh_basis
from wandersplat.render.structs import View
from wandersplat.splats import SH_C0, load_splats
from wandersplat.splats.composition import select_splats
from wandersplat.splats.loader import list_external_files

SPLATS = create_random_splats()
ATTRIBUTES = create_attributes(SPLATS)
DOCUMENT, BUFFER = create_gltf(ATTRIBUTES)
ROTATION = Rotation.from_euler("xyz", [20, -50, 110], degrees=True)


def encode_variant(**document_fields):
    return encode_glb(DOCUMENT | document_fields, BUFFER)


def compute_colors(splats, directions):
    view = View(*np.zeros(len(View._fields)))._replace(r00=1.0, r11=1.0, r22=1.0)
    basis = np.column_stack(np.broadcast_arrays(*evaluate_sh_basis(view, *directions.T)))
    return basis @ splats.sh


def test_sample_is_its_source_turned_about_z(shared):
    source = load_splats(shared("samples/formats/playbot5k.ply"))
    actual = load_splats(shared("samples/formats/playbot5k.glb"))
    assert_transformed_splats(actual, source, np.diag([-1.0, -1, 1, 1]), tolerance=1e-6)
    np.testing.assert_allclose(actual.sh, source.sh * (-1) ** np.array([[0, *range(1, 16)]]).T, atol=1e-4)


@pytest.mark.parametrize("degree", range(4))
def test_interleaved_attributes_of_each_degree_are_read(write_file, degree):
    splats = create_random_splats(degree=degree)
    assert_same_splats(load_splats(write_file(encode_glb(*create_gltf(create_attributes(splats))))), splats)


@pytest.mark.parametrize("is_embedded", [False, True])
def test_text_file_reads_its_buffer(write_file, is_embedded):
    write_file(BUFFER, "my scene.bin")
    uri = (
        "data:application/octet-stream;base64," + base64.b64encode(BUFFER).decode() if is_embedded else "my%20scene.bin"
    )
    path = write_file(json.dumps(DOCUMENT | {"buffers": [{"uri": uri}]}, indent=1).encode("utf-8-sig"), "scene.gltf")
    assert_same_splats(load_splats(path), SPLATS)
    assert list_external_files(path) == ([] if is_embedded else ["my scene.bin"])


def test_normalized_integers_are_decoded(write_file):
    quantized_attributes = {
        f"{EXTENSION}:ROTATION": np.round(ATTRIBUTES[f"{EXTENSION}:ROTATION"] * 32767).astype(np.int16),
        f"{EXTENSION}:SCALE": np.round(SPLATS.scales.clip(0, 1) * 65535).astype(np.uint16),
        f"{EXTENSION}:OPACITY": np.round(SPLATS.opacities * 255).astype(np.uint8),
    }
    loaded = load_splats(write_file(encode_glb(*create_gltf(ATTRIBUTES | quantized_attributes))))
    assert_same_splats(loaded, replace(SPLATS, scales=SPLATS.scales.clip(0, 1)), tolerance=0.002)


def test_raw_parameters_are_activated_with_a_warning(write_file, caplog):
    logits = np.log(SPLATS.opacities / (1 - SPLATS.opacities))
    attributes = ATTRIBUTES | {f"{EXTENSION}:SCALE": np.log(SPLATS.scales), f"{EXTENSION}:OPACITY": logits}
    assert_same_splats(load_splats(write_file(encode_glb(*create_gltf(attributes)))), SPLATS)
    assert len(caplog.records) == 2


@pytest.mark.parametrize("scale", [(2, 2, 2), (1, -1, 1), (1, 2, 0.5)])
def test_node_transforms_apply_to_shapes_and_colors(write_file, scale):
    parent_transform = np.eye(4)
    parent_transform[:3, 3] = [4_000_000.25, 1, -2]
    nodes = [
        {"matrix": parent_transform.T.ravel().tolist(), "children": [1]},
        {"mesh": 0, "rotation": ROTATION.as_quat().tolist(), "scale": scale, "translation": [0, 3, 0]},
    ]
    loaded = load_splats(write_file(encode_variant(nodes=nodes)))
    transform = np.eye(4)
    transform[:3] = np.column_stack([ROTATION.as_matrix() * scale, [0, 3, 0]])
    assert_transformed_splats(loaded, SPLATS, parent_transform @ transform)
    directions = np.random.default_rng(1).normal(size=(20, 3))
    rotated_directions = ROTATION.apply(directions * np.sign(scale))
    np.testing.assert_allclose(
        compute_colors(loaded, rotated_directions), compute_colors(SPLATS, directions), atol=1e-5
    )


def test_only_splat_primitives_of_the_default_scene_are_joined(write_file):
    meshes = [{"primitives": [*DOCUMENT["meshes"][0]["primitives"], {"attributes": {"POSITION": 0}}]}]
    nodes = [{"mesh": 0, "translation": [9, 9, 9]}, {"mesh": 0}, {"mesh": 0, "translation": [1, 0, 0]}]
    content = encode_variant(meshes=meshes, nodes=nodes, scene=1, scenes=[{"nodes": [0]}, {"nodes": [1, 2]}])
    loaded = load_splats(write_file(content))
    assert_same_splats(select_splats(loaded, slice(40)), SPLATS)
    assert_same_splats(select_splats(loaded, slice(40, None)), replace(SPLATS, means=SPLATS.means + np.eye(3)[0]))


def test_indices_and_sparse_accessors_are_applied(write_file):
    document, buffer = create_gltf(ATTRIBUTES)
    document["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": 16})
    document["accessors"].append({"bufferView": 1, "componentType": 5123, "count": 2, "type": "SCALAR"})
    document["meshes"][0]["primitives"][0]["indices"] = len(ATTRIBUTES)
    document["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": 1, "componentType": 5123},
        "values": {"bufferView": 1, "byteOffset": 4},
    }
    buffer += np.uint16([7, 3]).tobytes() + np.float32([1, 2, 3]).tobytes()
    expected = replace(select_splats(SPLATS, np.array([7, 3])), means=[[1, 2, 3], SPLATS.means[3]])
    assert_same_splats(load_splats(write_file(encode_glb(document, buffer))), expected)


def test_spz_compressed_primitive_is_decoded(write_file):
    compression = "KHR_gaussian_splatting_compression_spz_2"
    document, _ = create_gltf(ATTRIBUTES, extensions={compression: {"bufferView": 0}})
    spz = create_spz()
    document |= {"extensionsRequired": [compression], "bufferViews": [{"buffer": 0, "byteLength": len(spz)}]}
    assert_same_splats(load_splats(write_file(encode_glb(document, spz))), load_splats(write_file(spz, "scene.spz")))


def test_linear_colors_are_converted_to_srgb(write_file):
    splats = replace(SPLATS, sh=np.tile((np.array([0, 0.2140, 1]) - 0.5) / SH_C0, (40, 1, 1)))
    content = encode_glb(*create_gltf(create_attributes(splats), colorSpace="lin_rec709_display"))
    np.testing.assert_allclose(0.5 + SH_C0 * load_splats(write_file(content)).sh[0, 0], [0, 0.5, 1], atol=1e-3)


INVALID_FILE_BY_ERROR = {
    "truncated or corrupt glTF": encode_variant()[:-1],
    "glTF version 1": encode_variant().replace(b"glTF\x02", b"glTF\x01"),
    "extension KHR_draco_mesh_compression": encode_variant(extensionsRequired=["KHR_draco_mesh_compression"]),
    "no KHR_gaussian_splatting primitive": encode_variant(meshes=[{"primitives": [{"attributes": {"POSITION": 0}}]}]),
    "several parents": encode_variant(nodes=[{"mesh": 0, "children": [0]}]),
    "singular": encode_variant(nodes=[{"mesh": 0, "scale": [1, 0, 1]}]),
    "outside its directory": encode_variant(buffers=[{"uri": "../scene.bin"}]),
    "references other.bin: no such file": encode_variant(buffers=[{"uri": "other.bin"}]),
    "exceeds buffer view": encode_variant(accessors=[entry | {"count": 41} for entry in DOCUMENT["accessors"]]),
    "kernel 'box'": encode_glb(*create_gltf(ATTRIBUTES, kernel="box")),
    "draft": encode_glb(*create_gltf({"POSITION": SPLATS.means, "_SCALE": SPLATS.scales})),
    "lacks the attribute .*3_COEF_6": encode_glb(*create_gltf(dict(list(ATTRIBUTES.items())[:-1]))),
}


@pytest.mark.parametrize("expected_error", INVALID_FILE_BY_ERROR)
def test_invalid_or_unsupported_file_is_rejected(write_file, expected_error):
    assert_rejected(load_splats, write_file(INVALID_FILE_BY_ERROR[expected_error]), expected_error)


def test_corrupt_document_is_rejected_or_gives_finite_gaussians(tmp_path, write_file):
    document, buffer = create_gltf(create_attributes(create_random_splats(degree=0)))
    write_file(buffer, "b")
    nodes = [{"mesh": 0, "rotation": [0, 1, 0, 1], "scale": [1, 1, 1], "translation": [1, 2, 3]}]
    text = json.dumps(document | {"buffers": [{"uri": "b"}], "nodes": nodes}).encode()
    for splats in fuzz_reader(load_splats, tmp_path, lambda rng: mutate_bytes(text, rng), rounds=400):
        assert np.isfinite(splats.means).all()
