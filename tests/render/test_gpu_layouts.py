"""On a GPU, the layout of a batch and the preallocation of its outputs change no result."""

import pytest
import torch
from render.conftest import requires_gpu
from render.splat_fixtures import create_random_poses, create_random_splats

import wandersplat as ws

pytestmark = requires_gpu

CAMERA = ws.Camera(width=75, height=53, focal_px=40.0)


@pytest.mark.parametrize("render_mode", ["classic", "antialiased"])
def test_long_tiles_and_slabs_change_no_pixel(render_mode, monkeypatch):
    from wandersplat.render.gpu import backend, layout

    renderer = ws.Renderer(
        create_random_splats(0, 100_000, scale_range_m=(0.002, 0.05)), "cuda", render_mode=render_mode
    )
    poses = create_random_poses(0, 8, extent_m=4.0)

    def override_layout(**fields):
        monkeypatch.setattr(backend, "choose_layout", lambda *values: layout.choose_layout(*values)._replace(**fields))

    override_layout(max_candidates=2**30, slab_count=1)
    expected_frames = renderer.render(poses, CAMERA, 0.5)
    for slab_count in (1, 4):
        override_layout(max_candidates=1, slab_count=slab_count, first_slab_group_count=2)
        frames = renderer.render(poses, CAMERA, 0.5)
        assert torch.equal(frames.rgb, expected_frames.rgb)
        assert torch.equal(frames.depth, expected_frames.depth)
        assert torch.equal(renderer.render_depth(poses, CAMERA), expected_frames.depth)


def test_outputs_follow_the_inference_mode_of_their_own_call():
    renderer = ws.Renderer(create_random_splats(0), "cuda")
    poses = create_random_poses(0, 1)
    with torch.inference_mode():
        assert renderer.render(poses, CAMERA).depth.is_inference()
    assert not renderer.render(poses, CAMERA).depth.is_inference()
