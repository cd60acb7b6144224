"""The level-of-detail hierarchy is consistent, bounded in size, deterministic, and cached."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from render.splat_fixtures import create_random_splats
from scipy.spatial.transform import Rotation

from wandersplat.render import packing
from wandersplat.render.hierarchy import builder, cache
from wandersplat.render.hierarchy.moments import create_aggregates, fit_gaussians


def convert_to_fields(splats):
    log2_opacities = np.log2(splats.opacities.clip(1e-5))
    return np.column_stack([splats.means, splats.quats, splats.scales, log2_opacities])


def build_hierarchy(splats, thread_count=1):
    order = np.lexsort(np.floor(4 * splats.means).T).astype(np.int32)
    constant_sh = splats.sh[:, 0].copy()
    fields = convert_to_fields(splats)
    return builder.build_hierarchy(fields, constant_sh, order, antialiased=False, thread_count=thread_count)


def pack_scene(splats, render_mode="antialiased"):
    return packing.pack_scene(splats, torch.device("cpu"), render_mode)


def compute_covariances(fields):
    factors = Rotation.from_quat(fields[:, 3:7], scalar_first=True).as_matrix() * fields[:, None, 7:10]
    return factors @ factors.mT


def assert_scenes_equal(scene, expected_scene):
    assert torch.equal(scene.gaussians.view(torch.int32), expected_scene.gaussians.view(torch.int32))
    np.testing.assert_array_equal(scene.coarse_sh, expected_scene.coarse_sh)


@pytest.fixture(scope="module")
def splats():
    return create_random_splats(0, 20_000, scale_range_m=(0.005, 0.1))


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDERSPLAT_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MIN_CACHED_GAUSSIAN_COUNT", 0)
    return tmp_path / "hierarchies"


def test_fitted_gaussian_has_the_covariance_of_its_aggregate(splats):
    fields = convert_to_fields(splats)
    aggregates = create_aggregates(fields, splats.sh[:, 0].copy(), np.arange(len(splats), dtype=np.int32))
    fitted_fields = fit_gaussians(aggregates, 0.0)
    np.testing.assert_array_equal(fitted_fields[:, :3], splats.means)
    np.testing.assert_allclose(compute_covariances(fitted_fields), compute_covariances(fields), atol=3e-6)


def test_cut_represents_each_gaussian_once_at_every_pixel_size(splats):
    hierarchy = build_hierarchy(splats)
    cuts = hierarchy.compute_cuts()
    cut_sizes = []
    for pixel_size_m in [*hierarchy.pixel_sizes_m[:-1], 0.3, 1e6]:
        is_in_cut = (cuts[:, 0] <= pixel_size_m) & (pixel_size_m < cuts[:, 1])
        selected_ancestor_counts = np.zeros(len(splats), int)
        ancestors = np.arange(len(splats))
        while (ancestors >= 0).any():
            selected_ancestor_counts += (ancestors >= 0) & is_in_cut[ancestors]
            ancestors = np.where(ancestors >= 0, hierarchy.parents[ancestors], -1)
        assert (selected_ancestor_counts == 1).all()
        cut_sizes.append(is_in_cut.sum())
    assert cut_sizes[0] == len(splats)
    assert cut_sizes[-1] < len(splats) / 100
    np.testing.assert_array_equal(np.sort(hierarchy.packed_order), np.arange(len(cuts)))


def test_coarse_gaussians_keep_common_spherical_harmonics(splats):
    sh = np.tile(splats.sh[0], (len(splats), 1, 1))
    coarse_sh = pack_scene(replace(splats, sh=sh)).coarse_sh
    assert len(coarse_sh) > 0
    np.testing.assert_allclose(coarse_sh, sh[: len(coarse_sh)], atol=1e-5)


def test_hierarchy_does_not_depend_on_thread_count():
    splats = create_random_splats(1, 2 * builder.TASK_SIZE + 5, degree=0, scale_range_m=(0.005, 0.05))
    for array, expected_array in zip(build_hierarchy(splats, 3), build_hierarchy(splats, 1), strict=True):
        np.testing.assert_array_equal(array, expected_array)


@pytest.mark.parametrize("copy_count", [1, 2, 3])
def test_hierarchy_adds_at_most_60_percent_memory(copy_count):
    # Coincident copies merge at once into parents with the fewest children, which is the worst case.
    distinct_splats = create_random_splats(2, 60_000, degree=0, scale_range_m=(0.005, 0.05))
    names = ("means", "quats", "scales", "opacities", "sh")
    splats = replace(distinct_splats, **{name: getattr(distinct_splats, name).repeat(copy_count, 0) for name in names})
    sizes_bytes = {}
    for render_mode in ("classic", "antialiased"):
        scene = pack_scene(splats, render_mode)
        sizes_bytes[render_mode] = splats.sh.nbytes + sum(array.nbytes for array in vars(scene).values())
    assert sizes_bytes["antialiased"] <= 1.6 * sizes_bytes["classic"]


@pytest.mark.parametrize("count", [1, 2, 3000])
@pytest.mark.parametrize(
    ("field", "factor"),
    [("means", 0), ("means", 1e15), ("scales", 0), ("scales", 1e9), ("opacities", 0), ("sh", 1e30)],
)
def test_degenerate_scene_gives_finite_gaussians(count, field, factor):
    splats = create_random_splats(3, count)
    scene = pack_scene(replace(splats, **{field: factor * getattr(splats, field)}))
    assert scene.gaussians.isfinite().all()
    assert np.isfinite(scene.coarse_sh).all()


def test_cached_hierarchy_is_not_built_again(splats, cache_directory, monkeypatch):
    expected_scene = pack_scene(splats)
    monkeypatch.delattr(cache, "build_hierarchy")
    assert_scenes_equal(pack_scene(splats), expected_scene)
    pack_scene(create_random_splats(4), "classic")
    assert len(list(cache_directory.iterdir())) == 1


def test_each_input_of_the_hierarchy_changes_the_cache_key(cache_directory):
    splats = create_random_splats(4)
    variants = [replace(splats, **{name: getattr(splats, name) / 2}) for name in ("means", "scales", "opacities", "sh")]
    for variant in [splats, replace(splats, antialiased=True), *variants]:
        pack_scene(variant)
    assert len(list(cache_directory.iterdir())) == 6


@pytest.mark.parametrize("is_truncated", [False, True])
def test_corrupt_cache_file_is_rebuilt(splats, cache_directory, is_truncated):
    expected_scene = pack_scene(splats)
    (path,) = cache_directory.iterdir()
    content = bytearray(path.read_bytes())
    content[1000] ^= 0xFF
    path.write_bytes(content[:2000] if is_truncated else content)
    assert_scenes_equal(pack_scene(splats), expected_scene)


def test_unwritable_cache_is_tolerated(splats, cache_directory):
    cache_directory.write_text("not a directory")
    assert len(pack_scene(splats).coarse_sh) > 0


def test_least_recently_used_cache_file_is_evicted(cache_directory, monkeypatch):
    pack_scene(create_random_splats(0))
    (old_path,) = cache_directory.iterdir()
    os.utime(old_path, (0, 0))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1.5 * old_path.stat().st_size)
    pack_scene(create_random_splats(1))
    (remaining_path,) = cache_directory.iterdir()
    assert remaining_path != old_path
