import pickle

import numpy as np
import pytest
from navmesh.colliders import build_ground, create_floor

from wandersplat.navmesh import Body, Ground, load_or_build_ground
from wandersplat.utils.errors import InputError

BODY = Body(radius_m=0.3, slope_deg=30)


def rewrite_archive(path, version):
    """Store the arrays that every version has, under another version number."""
    with np.load(path) as archive:
        arrays = {name: archive[name] for name in archive if name not in ("body", "version")}
    np.savez(path, version=version, **arrays)


@pytest.fixture
def ground():
    return build_ground(create_floor(0, 4, 0, 4), body=BODY)


def test_body_is_preserved_by_pickle_and_cache(ground):
    assert ground.body == BODY
    assert pickle.loads(pickle.dumps(ground)).body == BODY
    assert load_or_build_ground("test_body", BODY, lambda: ground) is ground
    cached = load_or_build_ground("test_body", BODY, lambda: pytest.fail("the cache entry was not used"))
    assert cached.body == BODY
    assert cached.area_m2 == ground.area_m2


def test_digest_depends_only_on_content(ground, tmp_path):
    occupancy_ground = Ground.from_occupancy(np.ones((20, 20), bool))
    for original in (ground, occupancy_ground):
        original.save(tmp_path / "ground.npz")
        assert Ground.load(tmp_path / "ground.npz").compute_digest() == original.compute_digest()
    assert build_ground(create_floor(0, 4, 0, 4), body=BODY).compute_digest() == ground.compute_digest()
    assert build_ground(create_floor(0, 4, 0, 5), body=BODY).compute_digest() != ground.compute_digest()


def test_occupancy_ground_has_no_body(tmp_path):
    Ground.from_occupancy(np.ones((20, 20), bool), radius_m=0.1).save(tmp_path / "ground.npz")
    assert Ground.load(tmp_path / "ground.npz").body is None


def test_version_1_loads_without_body_and_newer_version_is_rejected(ground, tmp_path):
    path = tmp_path / "ground.npz"
    ground.save(path)
    rewrite_archive(path, version=1)
    assert Ground.load(path).body is None
    assert Ground.load(path).distance((1, 1), (3, 1)) == 2
    rewrite_archive(path, version=99)
    with pytest.raises(InputError, match="version is 99"):
        Ground.load(path)


@pytest.mark.parametrize("values", [{"radius_m": -1}, {"height_m": np.nan}, {"slope_deg": 91}, {"climb_m": 1.2}])
def test_invalid_body_error_names_field(values):
    (name,) = values
    with pytest.raises(InputError, match=f"body.{name}"):
        Body(**values)
