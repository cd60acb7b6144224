"""Score and train navigation policies in closed loop inside 3D Gaussian Splatting scenes."""

from typing import TYPE_CHECKING

from wandersplat.utils.errors import InputError
from wandersplat.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from wandersplat.api.evaluation import evaluate
    from wandersplat.api.exports import export_run
    from wandersplat.api.maps import export_map, import_map, update_episodes
    from wandersplat.api.robustness import evaluate_robustness
    from wandersplat.api.runs import load_run
    from wandersplat.api.scenes import load_episodes, load_scene, sample_episodes, save_episodes
    from wandersplat.datasets.objects import compute_category_id, list_objects
    from wandersplat.datasets.scene import Episode, Scene
    from wandersplat.evaluation.config import RunnerConfig
    from wandersplat.navmesh import Body, Ground
    from wandersplat.policies.base import Action, CameraPitch, Policy, PolicyCapabilities, PoseDeltas, Step, Waypoints
    from wandersplat.render import Camera, Frames, Instances, Renderer, Sky, load_camera
    from wandersplat.runs.run import Run
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.robot import RobotConfig
    from wandersplat.sim.robot_files import load_robot
    from wandersplat.sim.rules import Reward, Rules
    from wandersplat.splats import Splats, load_splats

__all__ = [
    "Action",
    "Body",
    "Camera",
    "CameraPitch",
    "Episode",
    "Frames",
    "Ground",
    "InputError",
    "Instances",
    "Policy",
    "PolicyCapabilities",
    "PoseDeltas",
    "Renderer",
    "Reward",
    "RobotConfig",
    "Rules",
    "Run",
    "RunnerConfig",
    "Scene",
    "SimulationConfig",
    "Sky",
    "Splats",
    "Step",
    "Waypoints",
    "compute_category_id",
    "evaluate",
    "evaluate_robustness",
    "export_map",
    "export_run",
    "import_map",
    "list_objects",
    "load_camera",
    "load_episodes",
    "load_robot",
    "load_run",
    "load_scene",
    "load_splats",
    "sample_episodes",
    "save_episodes",
    "update_episodes",
]

_NAMES_BY_MODULE = {
    "api.evaluation": ["evaluate"],
    "api.exports": ["export_run"],
    "api.maps": ["export_map", "import_map", "update_episodes"],
    "api.robustness": ["evaluate_robustness"],
    "api.runs": ["load_run"],
    "api.scenes": ["load_episodes", "load_scene", "sample_episodes", "save_episodes"],
    "datasets.objects": ["compute_category_id", "list_objects"],
    "datasets.scene": ["Episode", "Scene"],
    "evaluation.config": ["RunnerConfig"],
    "navmesh": ["Body", "Ground"],
    "policies.base": ["Action", "CameraPitch", "Policy", "PolicyCapabilities", "PoseDeltas", "Step", "Waypoints"],
    "render": ["Camera", "Frames", "Instances", "Renderer", "Sky", "load_camera"],
    "runs.run": ["Run"],
    "sim.config": ["SimulationConfig"],
    "sim.robot": ["RobotConfig"],
    "sim.robot_files": ["load_robot"],
    "sim.rules": ["Reward", "Rules"],
    "splats": ["Splats", "load_splats"],
}

__getattr__ = create_lazy_getattr(
    __name__, {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
)
