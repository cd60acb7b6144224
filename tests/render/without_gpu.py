"""Compile or interpret the GPU kernels without a GPU. Each mode needs its own process: Triton selects it on import."""

import sys
from unittest.mock import patch

import torch
import triton
from render.splat_fixtures import (
    assert_frame_matches,
    compute_psnr_db,
    create_random_poses,
    create_random_splats,
    render_brute_force,
)
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import wandersplat as ws
from wandersplat.render.gpu import backend
from wandersplat.render.gpu.kernels import formats
from wandersplat.render.gpu.layout import UNLIMITED_CHUNK_SIZE, choose_layout
from wandersplat.render.gpu.pipeline import iter_kernel_launches
from wandersplat.render.gpu.workspace import BufferCapacity, Workspace


def compile_launch(launch, compute_capability):
    """Compile the kernel of a launch, with its pointers aligned to 16 bytes."""
    constants = {}
    signature = {}
    attributes = {}
    for index, (name, value) in enumerate(launch.arguments.items()):
        if name.isupper():
            constants[name] = value
            signature[name] = "constexpr"
        else:
            signature[name] = mangle_type(value)
        if isinstance(value, torch.Tensor):
            attributes[(index,)] = [["tt.divisibility", 16]]
    source = ASTSource(launch.kernel, signature, constants, attributes)
    return triton.compile(source, target=GPUTarget("cuda", compute_capability, 32), options=launch.options)


def compile_kernels(compute_capability, render_mode, outputs):
    """Print the name of each kernel that compiles to a binary."""
    layout = choose_layout(
        width=480,
        height=360,
        camera_count=4,
        max_group_count=1500,
        is_antialiased=render_mode == "antialiased",
        has_rgb=outputs != "depth",
        is_surface=outputs == "surface",
    )
    capacity = BufferCapacity(pairs=1, intersections=1)
    workspace = Workspace(torch.device("cpu"), budget_bytes=1 << 30)
    workspace.reserve_buffers(layout, capacity)
    buffers = workspace.get_buffers(branch=0)
    buffers["host_descriptors"] = torch.zeros(1)
    buffers["host_required_capacity"] = torch.zeros(1, dtype=torch.int64)
    launch_by_kernel = {launch.kernel: launch for launch in iter_kernel_launches(layout, capacity, buffers, 32)}
    for launch in launch_by_kernel.values():
        compiled_kernel = compile_launch(launch, int(compute_capability))
        if compiled_kernel.asm["cubin"]:
            print(compiled_kernel.name)


def override_layout(initial_capacity, **layout_fields):
    """Make the GPU back end use these layout fields, and start with this buffer capacity."""
    backend.choose_layout = lambda *arguments: choose_layout(*arguments)._replace(**layout_fields)
    backend._estimate_capacity = lambda layout: initial_capacity


def create_interpreted_renderer(scenes, render_mode):
    """Return a renderer that runs the GPU kernels in the interpreter."""
    from render.interpreted import InterpretedBackend

    interpreted_backend = InterpretedBackend(torch.device("cpu"), 1 << 30, render_mode)
    with patch.object(ws.Renderer, "_create_backend", return_value=interpreted_backend):
        return ws.Renderer(scenes, "cpu", render_mode=render_mode)


def interpret_classic_mode():
    """Check the interpreted kernels against the reference, and check that the layout changes no pixel."""
    scenes = [
        create_random_splats(0, 1500, scale_range_m=(0.03, 0.9)),
        create_random_splats(1, 60, degree=1, antialiased=True),
    ]
    renderer = create_interpreted_renderer(scenes, "classic")
    camera = ws.Camera(width=19, height=11, focal_px=16.0)
    poses = create_random_poses(2, 3)
    scene_indices = [0, 1, 1]

    # Two branches and a padding camera. In the first run, `extra_chunks` overflows its capacity of 2.
    capacity = BufferCapacity(pairs=200, intersections=70)
    override_layout(capacity, bin_count=64, macro_shift=3, branch_count=2, cameras_per_branch=2, chunk_size=64)
    batch = renderer.render(poses, camera, 0.5, scene_indices=scene_indices)
    counters = renderer._backend._workspace.get_buffers(branch=0)["all_counters"]
    assert counters[formats.EXTRA_CHUNK_COUNTER.value] > 2
    for index, scene_index in enumerate(scene_indices):
        assert_frame_matches(batch, index, *render_brute_force(scenes[scene_index], poses[index], camera, 0.5))

    # Several slabs and long tiles. In the first run, the pairs and the intersections overflow.
    override_layout(
        BufferCapacity(pairs=2, intersections=2),
        macro_shift=4,
        bin_count=64,
        sort_block_size=128,
        max_candidates=9,
        chunk_size=UNLIMITED_CHUNK_SIZE,
        slab_count=3,
        first_slab_group_count=1,
        slab_growth=2.0,
    )
    single_frame = renderer.render(poses[:1], camera, 0.5, scene_indices=[0])
    assert torch.equal(single_frame.rgb[0], batch.rgb[0])
    assert torch.equal(single_frame.depth[0], batch.depth[0])
    print("matches")


def interpret_antialiased_mode():
    """Check the interpreted kernels against the CPU back end, and depth alone, in another layout, against both."""
    splats = create_random_splats(2, 500, degree=0, scale_range_m=(0.03, 0.9))
    camera = ws.Camera(width=13, height=8, focal_px=8.0)
    poses = create_random_poses(2, 1)
    sky = ws.Sky(horizon=(0.9, 0.5, 0.1), zenith=(0.0, 0.4, 1.0), up=(0.5, -0.5, 0.7) @ poses[0, :3, :3])
    expected_frames = ws.Renderer(splats, "cpu", render_mode="antialiased").render(poses, camera, sky)
    renderer = create_interpreted_renderer(splats, "antialiased")
    capacity = BufferCapacity(pairs=200, intersections=4000)

    override_layout(capacity, bin_count=64, slab_count=1)
    frames = renderer.render(poses, camera, sky)
    assert compute_psnr_db(frames.rgb, expected_frames.rgb.numpy() / 255) >= 50
    assert torch.allclose(frames.depth, expected_frames.depth, rtol=0.01)

    override_layout(capacity, bin_count=64, max_candidates=9, slab_count=2, first_slab_group_count=1)
    assert torch.equal(renderer.render_depth(poses, camera), frames.depth)

    # Surfaces of instances, two of which coincide, in two branches.
    scenes = [create_random_splats(3, count, degree=0, scale_range_m=(0.3, 0.9)) for count in (40, 30)]
    poses = create_random_poses(4, 2)
    instances = ws.Instances([[1, -1, 1], [-1, 0, 1]], create_random_poses(5, 2)[[[0, 0, 0], [0, 0, 1]]])
    options = {"scene_indices": [0, 1], "instances": instances}
    expected_surface = ws.Renderer(scenes, "cpu").render_surface(poses, camera, **options)
    override_layout(capacity, bin_count=64, max_candidates=9, branch_count=2, cameras_per_branch=1)
    surface = create_interpreted_renderer(scenes, "antialiased").render_surface(poses, camera, **options)
    assert len(surface.instance_ids.unique()) >= 3
    assert torch.equal(surface.instance_ids, expected_surface.instance_ids)
    assert torch.allclose(1 / surface.depth, 1 / expected_surface.depth, rtol=0.01, atol=0.002)  # float16 gradients
    print("matches")


if __name__ == "__main__":
    modes = {"compile": compile_kernels, "classic": interpret_classic_mode, "antialiased": interpret_antialiased_mode}
    modes[sys.argv[1]](*sys.argv[2:])
