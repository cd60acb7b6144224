"""Training. Importing this package registers a Gymnasium env for each task, if Gymnasium is installed."""

from importlib.util import find_spec
from typing import Any

# The default arguments of each env. The tasks that require STOP have discrete actions, as their benchmarks do.
ENV_ARGUMENTS: dict[str, dict[str, Any]] = {
    "Wandersplat/PointNav-v0": {},
    "Wandersplat/PointNavStop-v0": {"task": "point_goal_stop", "discrete": True},
    "Wandersplat/ImageNav-v0": {"task": "image_goal", "discrete": True},
    "Wandersplat/ObjectNav-v0": {"task": "object_goal", "discrete": True},
    "Wandersplat/InstructionNav-v0": {"task": "instruction", "discrete": True},
}

if find_spec("gymnasium"):
    import gymnasium

    for env_id, arguments in ENV_ARGUMENTS.items():
        gymnasium.register(
            env_id,
            entry_point="wandersplat.learn.envs:PointNavEnv",
            vector_entry_point="wandersplat.learn.envs:PointNavVectorEnv",
            kwargs=arguments,
        )
