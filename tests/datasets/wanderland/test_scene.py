import gzip
import re
import zipfile
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splats.file_tools import (
    NON_DATA_FILES,
    assert_rejected,
    assert_same_splats,
    create_random_splats,
    create_zip,
    edit_member,
    fuzz_reader,
    mutate_bytes,
    read_zip_members,
)

from wandersplat import InputError
from wandersplat.datasets.wanderland import collider, get_default_scene_paths, load_collider, load_scene, scene_writer
from wandersplat.navmesh import Body
from wandersplat.splats import SH_C0, load_splats
from wandersplat.utils.storage import compute_file_digest

write_scene = partial(scene_writer.write_scene, splats_frame="dataset")

FLOAT16_TOLERANCE = 3e-3  # The relative precision is 1e-3, and the error of a scale grows with its logarithm.
SPLATS = create_random_splats(5)
VERTICES_M = np.array([[-1, 0, -1.25], [3, 0, -1.25], [3, 2, -1.25], [-1, 2, -1.25]])
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])
TENSOR_PREFIX = ".gaussians_nodes.gaussians."
load_room = partial(load_scene, scene_id="room", body=Body())


@pytest.fixture
def scene_path(tmp_path):
    write_scene(tmp_path / "scene.usdz", SPLATS, VERTICES_M, TRIANGLES)
    return tmp_path / "scene.usdz"


def edit_archive_member(scene_path, member, change):
    scene_path.write_bytes(edit_member(scene_path.read_bytes(), member, change))
    return scene_path


def replace_root_layer_text(scene_path, old, new):
    return edit_archive_member(scene_path, "scene.usda", lambda text: text.replace(old.encode(), new.encode()))


def add_prim(scene_path, text):
    return replace_root_layer_text(scene_path, 'def Mesh "Mesh"', f'{text}\ndef Mesh "Mesh"')


def format_mesh_prim(points, face_sizes, indices, is_collider=True):
    return f"""def Mesh "Extra" (prepend apiSchemas = {["PhysicsCollisionAPI"] if is_collider else []}) {{
        point3f[] points = {points}\nint[] faceVertexCounts = {face_sizes}\nint[] faceVertexIndices = {indices} }}"""


def edit_payload(scene_path, change):
    def apply_change(packed):
        content = msgpack.unpackb(gzip.decompress(packed))
        change(content["nre_data"]["config"]["layers"]["gaussians"], content["nre_data"]["state_dict"])
        return gzip.compress(msgpack.packb(content))

    return edit_archive_member(scene_path, "3dgs.nurec", apply_change)


def evaluate_sh(sh, direction):
    """Return the RGB colour of (16, 3) coefficients in the 3DGS basis, seen along a unit vector."""
    x, y, z = direction.tolist()
    basis = [SH_C0, -0.4886025 * y, 0.4886025 * z, -0.4886025 * x]
    basis += [1.0925484 * x * y, -1.0925484 * y * z, 0.3153916 * (3 * z * z - 1), -1.0925484 * x * z]
    basis += [0.5462742 * (x * x - y * y), -0.5900436 * y * (3 * x * x - y * y), 2.8906114 * x * y * z]
    basis += [-0.4570458 * y * (5 * z * z - 1), 0.3731763 * z * (5 * z * z - 3), -0.4570458 * x * (5 * z * z - 1)]
    basis += [1.4453057 * z * (x * x - y * y), -0.5900436 * x * (x * x - 3 * y * y)]
    return 0.5 + np.array(basis) @ sh


@pytest.mark.parametrize("name", ["scene.usdz", "scene_yup.usdz"])
def test_upstream_exporter_files_give_published_values(shared, name):
    sample_directory = shared("samples/wanderland-usdz")
    scene = load_room(sample_directory / name)
    splats = scene.splats
    rotation = scene.world_to_splats[:3, :3]
    assert_close = partial(np.testing.assert_allclose, atol=6e-4)
    assert_close(splats.means.mean(axis=0) @ rotation, (1.718, 5.952, -0.842))
    assert_close(splats.means[1500] @ rotation, (5.000, 2.609, -0.746))
    assert_close(splats.scales[1500], (0.2167, 0.0941, 0.0085), atol=6e-5)
    assert_close(splats.opacities[1500], 0.969)
    axis = Rotation.from_quat(splats.quats[1500, [1, 2, 3, 0]]).as_matrix()[:, 0] @ rotation
    assert_close(axis * np.sign(axis[1]), (0.025, 0.740, 0.673))
    assert_close(evaluate_sh(splats.sh[1500], rotation @ [6, 2, -3] / 7), (0.821, 0.198, 0.156))

    source_splats = load_splats(sample_directory / "3dgs.ply")
    assert_same_splats(splats, source_splats, FLOAT16_TOLERANCE)
    assert_same_splats(load_splats(sample_directory / name), splats, tolerance=0)
    assert (splats.means == np.float16(source_splats.means)).all()
    assert (splats.sh == np.float16(source_splats.sh)).all()

    vertices_m, triangles = load_collider(sample_directory / name)
    rows = [line.split() for line in (sample_directory / "mesh.obj").read_text().splitlines()]
    assert_close(vertices_m @ rotation.T, np.array([row[1:] for row in rows if row[:1] == ["v"]], float))
    assert (triangles + 1 == np.array([row[1:] for row in rows if row[:1] == ["f"]], int)).all()
    assert_close([vertices_m.min(axis=0), vertices_m.max(axis=0)], [(-2, -1, -1.25), (5, 11, 0.35)])


@pytest.mark.parametrize("layout", "AB")
@pytest.mark.parametrize("degree", range(4))
def test_written_scene_round_trips(tmp_path, layout, degree):
    splats = create_random_splats(degree=degree)
    rng = np.random.default_rng(degree)
    vertices_m = np.float32(rng.normal(size=(30, 3)) * 10.0 ** rng.integers(-12, 4, (30, 3)))
    triangles = rng.integers(30, size=(50, 3))
    write_scene(tmp_path / "scene.usdz", splats, vertices_m, triangles, layout=layout)
    assert_same_splats(load_splats(tmp_path / "scene.usdz"), splats, FLOAT16_TOLERANCE)
    read_vertices_m, read_triangles = load_collider(tmp_path / "scene.usdz")
    assert (read_vertices_m == vertices_m).all()
    assert (read_triangles == triangles).all()


def test_writer_rejects_invalid_mesh_and_keeps_existing_file(scene_path):
    original_content = scene_path.read_bytes()
    with pytest.raises(InputError, match="from 0 to 3"):
        write_scene(scene_path, SPLATS, VERTICES_M, TRIANGLES + 1)
    assert scene_path.read_bytes() == original_content


def test_ground_is_built_from_mesh_in_world_frame(scene_path):
    scene = load_room(str(scene_path))
    assert scene.id == "room"
    assert (scene.world_to_splats @ [1, 2, 3, 1]).tolist() == [1, -3, 2, 1]
    assert scene.ground.distance((-0.5, 1), (2.5, 1)) == pytest.approx(3, abs=0.1)


def test_mesh_is_parsed_again_only_if_it_changed(scene_path, monkeypatch):
    load_room(scene_path)
    parsed_meshes = []
    read_mesh = collider._read_mesh

    def record_and_read_mesh(mesh):
        parsed_meshes.append(mesh)
        return read_mesh(mesh)

    monkeypatch.setattr(collider, "_read_mesh", record_and_read_mesh)
    write_scene(scene_path, create_random_splats(9), VERTICES_M, TRIANGLES, layout="B")
    assert len(load_room(scene_path).splats) == 9
    assert len(parsed_meshes) == 0
    write_scene(scene_path, SPLATS, VERTICES_M * [2, 1, 1], TRIANGLES)
    assert load_room(scene_path).ground.distance((-0.5, 1), (5.5, 1)) == pytest.approx(6, abs=0.1)
    assert len(parsed_meshes) == 1


def test_recompressed_archive_with_bom_and_crlf_is_read(scene_path):
    members = read_zip_members(scene_path.read_bytes())
    members["scene.usda"] = b"\xef\xbb\xbf" + members["scene.usda"].replace(b"\n", b"\r\n")
    members = {"room/": b""} | {f"room/{name}": members[name] for name in sorted(members)}
    scene_path.write_bytes(create_zip(members, zipfile.ZIP_DEFLATED))
    assert_same_splats(load_splats(scene_path), SPLATS, FLOAT16_TOLERANCE)
    assert (load_collider(scene_path)[0] == VERTICES_M).all()


def test_several_meshes_and_polygons_are_merged_and_triangulated(scene_path):
    points = [(0, 0, 0), (1, 0, 0), (1, 0, 1), (0.5, 0, 2), (0, 0, 1)]
    vertices_m, triangles = load_collider(
        add_prim(scene_path, format_mesh_prim(points, [5, 2, 4], [0, 1, 2, 3, 4, 0, 1, 0, 1, 2, 4]))
    )
    assert triangles.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 1, 2], [0, 2, 4], [5, 6, 7], [5, 7, 8]]
    assert (vertices_m[5:] == VERTICES_M).all()


def test_mesh_without_collision_schema_is_omitted(scene_path):
    assert (
        len(load_collider(add_prim(scene_path, format_mesh_prim([(0, 0, 0)], [3], [0, 0, 0], is_collider=False)))[1])
        == 2
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (format_mesh_prim([(2, 0, 0), (0.5, 0, 0.5), (0, 0, 2), (0, 0, 0)], [4], [0, 1, 2, 3]), "concave"),
        ('def Cube "Box" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {}', "Box is a Cube"),
        (format_mesh_prim([], [], []), "has no points"),
    ],
)
def test_unsupported_collider_is_rejected(scene_path, text, expected_error):
    assert_rejected(load_room, add_prim(scene_path, text), expected_error)


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("(-90, 0, 180)", "(-90, 0, 0)", "in different frames"),
        ("rotateXYZ = (0, 0, 0)", "rotateXYZ = (0, 0, 0.1)", "in different frames"),
        (
            "uniform bool",
            'double3 xformOp:translate = (0, 0.02, 0)\ntoken[] xformOpOrder = ["xformOp:translate"]\nbool',
            "in different frames",
        ),
        ("xformOp:scale = (1, 1, 1)", "xformOp:scale.timeSamples = {0: (1, 1, 1)}", "animated"),
        ("0, 2, 3]", "0, 2, 4]", "index 4 .* out of range"),
        ("0, 2, 3]", "0, 2, -1]", "index -1 .* out of range"),
        ("0, 2, 3]", f"0, 2, {2**32}]", "out of range"),
        ("[3, 3]", "[3, 3, 3]", "do not sum"),
        ("(3, 1.25, 0)", "(3, nan, 0)", "point 1 .* not finite"),
        ("(3, 1.25, 0)", "(3e9, 1.25, 0)", "metres"),
        ("def Mesh", "def Xform", "no collider mesh"),
        ("prepend references = @0/3dgs.usdz@", "", "no Gaussians"),
        ("#usda 1.0", "PXR-USDC", "binary USD"),
    ],
)
def test_invalid_root_layer_is_rejected(scene_path, old, new, expected_error):
    assert_rejected(load_room, replace_root_layer_text(scene_path, old, new), expected_error)


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        (lambda _, state: state.update({TENSOR_PREFIX + "positions.shape": [2**40, 3]}), "limit is 100,000,000"),
        (
            lambda _, state: state.update({TENSOR_PREFIX + "positions.shape": [90_000_000, 3]}),
            "positions does not hold",
        ),
        (lambda _, state: state.update({TENSOR_PREFIX + "scales": bytes(28)}), "scales does not hold"),
        (lambda _, state: state.update({TENSOR_PREFIX + "n_active_features": b"\x04"}), "SH degree"),
        (lambda _, state: state.pop(TENSOR_PREFIX + "rotations"), "not a known NuRec payload .*rotations"),
        (lambda layer, _: layer.update(scale_activation="softplus"), "scale_activation softplus"),
        (lambda layer, _: layer["particle"].update(density_kernel_degree=4), "density_kernel_degree 4"),
    ],
)
def test_invalid_nurec_payload_is_rejected(scene_path, change, expected_error):
    assert_rejected(load_room, edit_payload(scene_path, change), expected_error)


def test_position_that_overflowed_float16_is_dropped(scene_path):
    positions = np.float16([[np.inf, 0, 0], *SPLATS.means[1:]])
    splats = load_room(
        edit_payload(scene_path, lambda _, state: state.update({TENSOR_PREFIX + "positions": positions.tobytes()}))
    ).splats
    assert splats.num_dropped == 1
    assert (splats.means == positions[1:]).all()


def test_compression_bombs_and_deep_nesting_are_rejected(scene_path):
    valid_content = scene_path.read_bytes()
    zeros = bytes(70 << 20)
    assert_rejected(
        load_room, edit_archive_member(scene_path, "3dgs.nurec", lambda _: gzip.compress(zeros, 1)), "compression bomb"
    )
    scene_path.write_bytes(create_zip({"scene.usda": zeros}, zipfile.ZIP_DEFLATED))
    assert_rejected(load_room, scene_path, "compression bomb")
    scene_path.write_bytes(valid_content)
    assert_rejected(
        load_room,
        edit_archive_member(scene_path, "3dgs.nurec", lambda _: gzip.compress(b"\x91" * 100_000)),
        "not a known NuRec",
    )


def test_other_file_types_are_rejected_with_their_cause(scene_path):
    valid_content = scene_path.read_bytes()
    content_by_error = {
        "truncated": valid_content[:-100],
        "swapped": b'{"episodes": []}',
        "PLY file. Pass the scene.usdz": b"ply\n",
    }
    content_by_error |= {
        "no collider mesh": read_zip_members(valid_content)["0/3dgs.usdz"],
        "no USD layer": create_zip({"a.txt": ""}),
    }
    for expected_error, data in (NON_DATA_FILES | content_by_error).items():
        scene_path.write_bytes(data)
        assert_rejected(load_room, scene_path, expected_error)
    assert_rejected(load_room, scene_path.parent, "is a directory")
    assert_rejected(load_room, scene_path.with_name("absent.usdz"), r"no such file.*\$WANDERLAND_DATA")


def test_default_paths_follow_scene_id_and_data_directory(monkeypatch):
    monkeypatch.delenv("WANDERLAND_DATA", raising=False)
    assert get_default_scene_paths("a") == (
        Path("data/wanderland/a/scene.usdz"),
        Path("data/wanderland/a/episodes.json"),
    )
    monkeypatch.setenv("WANDERLAND_DATA", "/elsewhere")
    assert get_default_scene_paths("a")[0] == Path("/elsewhere/a/scene.usdz")


def test_file_digest_depends_on_content_and_not_on_name(tmp_path):
    data = bytearray(17 << 20)
    digests = set()
    for index in (0, 9_000_001, -1):
        data[index] = 1
        (tmp_path / "a").write_bytes(data)
        digests.add(compute_file_digest(tmp_path / "a"))
    assert len(digests) == 3
    assert compute_file_digest((tmp_path / "a").rename(tmp_path / "b")) in digests


def test_binary_root_layer_gives_the_same_collider(scene_path, tmp_path):
    sdf = pytest.importorskip("pxr.Sdf")
    expected_vertices_m, expected_triangles = load_collider(scene_path)

    def convert_to_binary(text):
        layer = sdf.Layer.CreateAnonymous(".usda")
        layer.ImportFromString(text.decode())
        layer.Export(str(tmp_path / "layer.usdc"))
        return (tmp_path / "layer.usdc").read_bytes()

    splats, vertices_m, triangles = load_splats_and_collider(
        edit_archive_member(scene_path, "scene.usda", convert_to_binary)
    )
    assert_same_splats(splats, SPLATS, FLOAT16_TOLERANCE)
    assert np.array_equal(vertices_m, expected_vertices_m)
    assert np.array_equal(triangles, expected_triangles)


def load_splats_and_collider(scene_path):
    return load_splats(scene_path), *load_collider(scene_path)


def test_corrupt_archive_is_rejected_or_read_unchanged(scene_path, tmp_path):
    data = scene_path.read_bytes()
    expected_splats = load_splats(scene_path)
    for splats, vertices_m, triangles in fuzz_reader(
        load_splats_and_collider, tmp_path, lambda rng: mutate_bytes(data, rng), rounds=1500
    ):
        assert_same_splats(splats, expected_splats, tolerance=0)
        assert (vertices_m == VERTICES_M).all()
        assert (triangles == TRIANGLES).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("member", ["scene.usda", "default.usda", "gauss.usda", "3dgs.nurec"])
def test_corrupt_member_is_rejected_or_gives_finite_scene(scene_path, tmp_path, member):
    data = scene_path.read_bytes()

    def corrupt_member(content, rng):
        if member == "3dgs.nurec":
            return gzip.compress(mutate_bytes(gzip.decompress(content), rng))
        return mutate_bytes(re.sub(rb"  +", b" ", content), rng)  # Otherwise most mutations hit indentation.

    def create_corrupt_archive(rng):
        return edit_member(data, member, lambda content: corrupt_member(content, rng))

    for splats, vertices_m, triangles in fuzz_reader(
        load_splats_and_collider, tmp_path, create_corrupt_archive, rounds=400
    ):
        assert np.isfinite(splats.scales).all()
        assert np.isfinite(vertices_m[triangles]).all()
