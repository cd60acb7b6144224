"""The policies that the viewer offers. Each one's config is resolved only when the user runs it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from wandersplat.configs.hydra_frontend import list_policy_files
from wandersplat.configs.overrides import parse_override
from wandersplat.configs.resolution import BaseValues, ResolvedConfig, resolve_config
from wandersplat.configs.run_config import resolve_rerun_config
from wandersplat.configs.schema import ViewerPolicyConfig
from wandersplat.runs.run import Run
from wandersplat.sim.config import SimulationConfig
from wandersplat.viewer.playback import PolicySetup

DEFAULT_POLICY_NAME = "oracle"

type PolicyLoaders = dict[str, Callable[[], PolicySetup]]


def find_selected_policy(overrides: Sequence[str]) -> str | None:
    """Return NAME of the last override `policy=NAME`, or None."""
    names = [str(override.value) for override in map(parse_override, overrides) if override.key == "policy"]
    return names[-1] if names else None


def create_scene_policy_loaders(overrides: Sequence[str], preset: str) -> PolicyLoaders:
    """Return a loader for each policy YAML file. The `policy.*` overrides apply only to the policy that they select."""
    selected_name = find_selected_policy(overrides)
    shared_overrides = [text for text in overrides if not parse_override(text).key.startswith("policy")]

    def load_policy(name: str) -> PolicySetup:
        if name == selected_name:
            return _create_setup(resolve_config(ViewerPolicyConfig, overrides, default_preset=preset))
        flags = {"policy": name}
        return _create_setup(resolve_config(ViewerPolicyConfig, shared_overrides, flags, default_preset=preset))

    return {name: partial(load_policy, name) for name in _list_policy_names(selected_name or DEFAULT_POLICY_NAME)}


def create_run_policy_loaders(run: Run, simulation: SimulationConfig) -> PolicyLoaders:
    """Return a loader for the run's own policy, and one for each policy YAML file, all with the run's config."""
    values = {"seed": run.header.seed, "runner.query_every_n": run.header.query_every_n}
    base = BaseValues(simulation=simulation, values=values)

    def load_policy(name: str) -> PolicySetup:
        return _create_setup(resolve_config(ViewerPolicyConfig, [], {"policy": name}, base=base))

    loaders: PolicyLoaders = {}
    if "_target_" in run.header.policy_settings:  # A Python object cannot be built again.
        loaders[f"{run.header.policy} (as in the run)"] = lambda: _create_setup(resolve_rerun_config(run.directory, []))
    return loaders | {name: partial(load_policy, name) for name in _list_policy_names(DEFAULT_POLICY_NAME)}


def _list_policy_names(first_name: str) -> list[str]:
    return sorted(list_policy_files(), key=lambda name: (name != first_name, name))


def _create_setup(resolved: ResolvedConfig[Any]) -> PolicySetup:
    config = resolved.config
    return PolicySetup(
        build_policy=resolved.get_policy(),
        simulation=config.simulation,
        query_every_n=config.runner.query_every_n,
        seed=config.seed,
    )
