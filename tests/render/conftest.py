import importlib.util

import pytest
import torch

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["antialiased", "classic"])
def render_mode(request):
    return request.param


@pytest.fixture(scope="session")
def render_reference(shared):
    """An independent float64 renderer, with the signature of `render_brute_force`."""
    spec = importlib.util.spec_from_file_location("reference_render", shared("tools/reference_render.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def render_image(splats, pose, camera, background=0.0):
        return module.render(
            splats.means,
            splats.quats,
            splats.scales,
            splats.opacities,
            splats.sh,
            pose,
            camera.focal_px,
            camera.width,
            camera.height,
            background=background,
            near_m=camera.near_m,
            antialiased=splats.antialiased,
            orthographic=camera.orthographic,
        )

    return render_image
