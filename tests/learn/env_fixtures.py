"""Envs in the two-room scene."""

from sim.scene_fixtures import RULES, create_two_room_scene

ENV_ID = "wandersplat.learn:Wandersplat/PointNav-v0"


def create_vector_env(num_envs=1, scenes=None, **arguments):
    from wandersplat.learn.envs import PointNavVectorEnv

    defaults = {"device": "cpu"} if "simulation" in arguments else {"rules": RULES, "device": "cpu"}
    return PointNavVectorEnv(num_envs, scenes or create_two_room_scene(), **defaults | arguments)


def create_residual_env(policy, num_envs=1, *, bounds=None, **arguments):
    from wandersplat.learn.residual import ResidualPolicyWrapper

    return ResidualPolicyWrapper(create_vector_env(num_envs, **arguments), policy, **bounds or {})
