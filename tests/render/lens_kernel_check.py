"""Compare the resampling kernels, in a separate process because Triton selects its interpreter on import."""

import torch

import wandersplat as ws
from wandersplat.render.image_allocator import create_images
from wandersplat.render.lens.resampler import Resampler

CAMERA = ws.Camera(width=19, height=17, model="fisheye", fx=6)
CAMERA_COUNT = 2


def compare_kernels():
    cpu = torch.device("cpu")
    device = torch.device("cuda") if torch.cuda.is_available() else cpu
    resampler = Resampler(CAMERA, cpu)
    view_camera = resampler.view_camera
    view_shape = (CAMERA_COUNT * len(resampler.camera_to_views), view_camera.height, view_camera.width)
    torch.manual_seed(0)
    view_rgb = torch.randint(256, (*view_shape, 3), dtype=torch.uint8)
    view_depths_m = (5 * torch.rand(view_shape) - 1).clamp_min(0)
    shape = (CAMERA_COUNT, CAMERA.height, CAMERA.width)
    for has_rgb, is_surface in [(True, False), (False, False), (True, True)]:
        expected_rgb, expected_depths_m = create_images(shape, has_rgb, cpu)
        resampler.resample_views(
            (view_rgb if has_rgb else None, view_depths_m), (expected_rgb, expected_depths_m), is_surface
        )
        rgb, depths_m = create_images(shape, has_rgb, device)
        views = (view_rgb.to(device) if has_rgb else None, view_depths_m.to(device))
        Resampler(CAMERA, device).launch_gpu_kernel(views, (rgb, depths_m), is_surface)
        assert torch.allclose(depths_m.cpu(), expected_depths_m, rtol=1e-4)
        if is_surface:
            assert torch.equal(rgb[..., 0].cpu(), expected_rgb[..., 0])
        elif has_rgb:
            assert (rgb.cpu().int() - expected_rgb).abs().max() <= 1
    print("matches")


if __name__ == "__main__":
    compare_kernels()
