"""Cameras, and a Gaussian splat renderer with a Triton back end for GPUs and a Numba back end for CPUs."""

from typing import TYPE_CHECKING

from wandersplat.render.calibration import load_camera
from wandersplat.render.camera import Camera, level_poses
from wandersplat.render.instances import Instances
from wandersplat.render.modes import RenderMode
from wandersplat.render.sky import Sky
from wandersplat.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from wandersplat.render.devices import resolve_device
    from wandersplat.render.renderer import Frames, Renderer, Surface

__all__ = [
    "Camera",
    "Frames",
    "Instances",
    "RenderMode",
    "Renderer",
    "Sky",
    "Surface",
    "level_poses",
    "load_camera",
    "resolve_device",
]

__getattr__ = create_lazy_getattr(
    __name__, {"Frames": "renderer", "Renderer": "renderer", "Surface": "renderer", "resolve_device": "devices"}
)
