"""Builds a residual policy over the base policy that its checkpoint names. This module imports without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wandersplat.configs.run_config import restore_policy_factory
from wandersplat.policies.base import Policy
from wandersplat.policies.checkpoints import read_residual_metadata
from wandersplat.policies.training_conditions import get_default_residual_values
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.errors import InputError


def load_residual(checkpoint: str, device: str = "auto") -> Policy:
    """Build the `ResidualPolicy` of a checkpoint. Only the user's YAML of the base policy selects code.

    Args:
        checkpoint: Path of a checkpoint that `wandersplat train` wrote.
        device: The device of the base policy.

    Raises:
        InputError: If the checkpoint is invalid or untrained, or the base policy has changed since the training.
    """
    from wandersplat.policies.residual import ResidualPolicy

    path = Path(str(checkpoint)).expanduser()
    metadata = read_residual_metadata(path)
    base_factory = restore_policy_factory(
        metadata.base,
        path,
        simulation=deserialize_simulation(metadata.rules, metadata.simulation),
        query_every_n=metadata.query_every_n or 1,
        device=device,
        seed=metadata.seed,
    )
    if differences := base_factory.find_differences(metadata.base):
        raise InputError(f"{path} was trained over another base policy: {differences[0]}. Restore that policy.")
    return ResidualPolicy(base_factory(), path, device)


def get_config_defaults(policy_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config values of the training, by key, for the resolved settings of `policy=residual`."""
    path = Path(str(policy_values.get("checkpoint"))).expanduser()
    return get_default_residual_values(read_residual_metadata(path))


load_residual.get_config_defaults = get_config_defaults  # type: ignore[attr-defined]  # `resolve_config` calls it.
