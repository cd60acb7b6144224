from dataclasses import replace

import numpy as np
import pytest
from scans.room_fixtures import create_bedroom, create_grassy_mound
from scans.scan_fixtures import concatenate_splats, create_splats, sample_plane
from scipy.spatial.transform import Rotation

from wandersplat import load_splats
from wandersplat.datasets.generated import generate
from wandersplat.datasets.scan.alignment import UP_AXIS_ROTATIONS, parse_up_vector
from wandersplat.datasets.scan.up_axis import find_up_axis_candidates
from wandersplat.datasets.splat_transforms import rotate_splats


def create_street(seed):
    return generate("street", seed=seed, num_gaussians=6000, size_m=(30, 14), sh_degree=0).splats


def add_sky_shell(splats, count):
    directions = Rotation.random(count, np.random.default_rng(0)).apply((0, 0, 1))
    return concatenate_splats(splats, create_splats(240 * directions, (5, 5, 5), 0.9))


@pytest.mark.parametrize("create_scan", [create_bedroom, create_grassy_mound, create_street])
def test_up_axis_is_detected_in_every_orientation_and_unit(create_scan):
    for seed, (axis, rotation) in enumerate(UP_AXIS_ROTATIONS.items()):
        splats = rotate_splats(add_sky_shell(create_scan(seed), 300), rotation.T)
        units_per_m = 10.0 ** (seed - 2)
        splats = replace(splats, means=units_per_m * splats.means, scales=units_per_m * splats.scales)
        assert find_up_axis_candidates(splats) == [axis]


def test_empty_room_is_ambiguous_although_its_ceiling_is_denser_than_its_floor():
    assert {"+z", "-z"} <= set(find_up_axis_candidates(create_bedroom(0, is_furnished=False)))


def test_bare_field_with_noise_under_it_is_not_inverted():
    rng = np.random.default_rng(0)
    field = sample_plane(rng, (0, 0, 0), (20, 0, 0), (0, 20, 0), 12)
    noise = create_splats(rng.uniform((0, 0, -2), (20, 20, -0.2), (500, 3)), (0.1, 0.1, 0.1), 0.5)
    assert len(find_up_axis_candidates(concatenate_splats(field, noise))) != 1


def test_tilt_beyond_the_levelling_limit_is_ambiguous_and_suggests_the_vector():
    rotation = Rotation.from_euler("x", 30, degrees=True).as_matrix()
    candidates = find_up_axis_candidates(rotate_splats(create_street(0), rotation))
    assert len(candidates) > 1
    assert parse_up_vector(candidates[0]) @ rotation[:, 2] > np.cos(np.radians(3))


@pytest.mark.parametrize("means", [np.zeros((500, 3)), np.arange(500)[:, None] * (1, 0, 0), np.eye(3)])
def test_degenerate_scan_has_no_candidates(means):
    assert find_up_axis_candidates(create_splats(means, (0.1, 0.1, 0.1), 1.0)) == []


@pytest.mark.parametrize(
    ("name", "expected_axis"),
    [("scenes/granary/granary.sog", "-y"), ("scenes/elevator/elevator.sog", "-y"), ("inputs/room_sky.ply", "+z")],
)
def test_up_axis_of_sample_is_detected(shared, name, expected_axis):
    assert find_up_axis_candidates(load_splats(shared(f"samples/{name}"))) == [expected_axis]
