"""The named perturbations that `robustness` enables one at a time. This module imports neither torch nor Numba."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.utils.errors import InputError, format_suggestion

BASELINE_NAME = "none"
COMBINATION_NAME = "all"

_RGB = ("images",)
_DEPTH = ("depth",)
_IMAGES = (*_RGB, *_DEPTH, "semantic")
_NO_NOISE = CameraNoiseConfig()
_DEFAULT_SIMULATION = SimulationConfig()


class Perturbation(NamedTuple):
    """A group of config fields, each with its standard value. The defaults of those fields disable it.

    Attributes:
        noise_values: Fields of every camera's `noise`.
        simulation_values: Dotted fields of the simulation.
        outputs: The outputs through which it reaches a policy. If empty, it affects every policy.
    """

    noise_values: Mapping[str, Any] = {}
    simulation_values: Mapping[str, Any] = {}
    outputs: tuple[str, ...] = ()

    def can_affect(self, observation_keys: Collection[str]) -> bool:
        """Return whether a policy with these inputs can notice the perturbation."""
        return not self.outputs or any(key.rpartition(".")[2] in self.outputs for key in observation_keys)


PERTURBATIONS = {
    "exposure": Perturbation({"exposure_jitter_ev": 1.0, "exposure_offset_ev": 0.0}, outputs=_RGB),
    "white_balance": Perturbation({"white_balance_jitter_ev": 0.4}, outputs=_RGB),
    "sensor_noise": Perturbation({"shot_noise": 0.05, "read_noise": 0.005, "additive_noise": 0.0}, outputs=_RGB),
    "motion_blur": Perturbation({"motion_blur_s": 0.02}, outputs=_RGB),
    "sky": Perturbation(
        simulation_values={"renderer.background_color": (0.8, 0.87, 0.93), "renderer.zenith_color": (0.25, 0.5, 0.9)},
        outputs=(*_RGB, "goal_image", "top_view"),
    ),
    "depth_range": Perturbation({"min_depth_m": 0.28, "max_depth_m": 10.0}, outputs=_DEPTH),
    "depth_noise": Perturbation({"depth_noise_m": 0.005}, outputs=_DEPTH),
    "depth_quantization": Perturbation({"disparity_step_m": 0.0036, "depth_step_m": 0.001}, outputs=_DEPTH),
    "depth_dropout": Perturbation(
        {"depth_dropout": 0.02, "depth_dropout_patch_px": 4, "depth_edge_dropout": 0.5}, outputs=_DEPTH
    ),
    "mount": Perturbation({"mount_jitter_m": 0.02, "mount_jitter_deg": 2.0}, outputs=_IMAGES),
    "intrinsics": Perturbation({"focal_jitter": 0.03, "principal_point_jitter": 0.01}, outputs=_IMAGES),
    "actuation": Perturbation(simulation_values={"robot.actuation_noise": "gaussian"}),
    "action_latency": Perturbation(simulation_values={"robot.action_latency_s": 0.2}),
    "observation_latency": Perturbation(simulation_values={"robot.observation_latency_s": 0.2}),
    "odometry": Perturbation(simulation_values={"robot.odometry": "wheel"}),
}


def validate_perturbation_name(name: str) -> None:
    """Raise `InputError` unless `name` is that of a perturbation, of the baseline or of the combination."""
    names = [BASELINE_NAME, *PERTURBATIONS, COMBINATION_NAME]
    if name not in names:
        advice = format_suggestion(str(name), names) or f"Use one of: {', '.join(names)}."
        raise InputError(f"Unknown perturbation {name!r}. {advice}")


def select_perturbation(simulation: SimulationConfig, name: str) -> SimulationConfig:
    """Return `simulation` with one perturbation enabled, and all others disabled.

    The enabled one keeps the values that `simulation` has for it. If it has none, it takes the standard values.

    Args:
        simulation: The user's config.
        name: A key of PERTURBATIONS, BASELINE_NAME to enable none, or COMBINATION_NAME to enable all.

    Raises:
        InputError: If `name` is unknown.
    """
    validate_perturbation_name(name)
    cameras = {key: sensor for key, sensor in simulation.robot.sensors.items() if isinstance(sensor, CameraConfig)}
    noise_configs = {key: camera.noise or _NO_NOISE for key, camera in cameras.items()}
    overrides: dict[str, Any] = {}
    for perturbation_name, perturbation in PERTURBATIONS.items():
        default_noise_values = {field: getattr(_NO_NOISE, field) for field in perturbation.noise_values}
        default_values = {path: _DEFAULT_SIMULATION.get_value(path) for path in perturbation.simulation_values}
        is_configured = any(simulation.get_value(path) != value for path, value in default_values.items()) or any(
            replace(noise, **default_noise_values) != noise for noise in noise_configs.values()
        )
        is_enabled = name in (perturbation_name, COMBINATION_NAME)
        if is_enabled and is_configured:
            continue
        overrides |= perturbation.simulation_values if is_enabled else default_values
        for key, camera in cameras.items():
            noise = replace(noise_configs[key], **(perturbation.noise_values if is_enabled else default_noise_values))
            if camera.model != "equirectangular" or not noise.jitters_intrinsics:  # That model has no focal length.
                noise_configs[key] = noise
    for key, noise in noise_configs.items():
        overrides[f"robot.sensors.{key}.noise"] = None if noise == _NO_NOISE else noise
    return simulation.apply_overrides(overrides)
