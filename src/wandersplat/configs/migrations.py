"""How the policy settings of earlier releases map to the current ones.

They remain in runs, checkpoints, handshakes and users' YAML files.
"""

from typing import Any, NamedTuple

from wandersplat.configs.value_trees import KeyPath, map_leaves


class AddedSetting(NamedTuple):
    """A setting of a packaged policy whose default changes the policy's earlier behaviour.

    Attributes:
        default: The constructor's default.
        legacy_value: The value that gives the behaviour from before the setting existed.
    """

    default: Any
    legacy_value: Any


RENAMED_TARGETS = {
    "wandersplat.configs.trained.load_residual": "wandersplat.configs.residual_loader.load_residual",
    "wandersplat.policies.pilot.PilotPolicy": "wandersplat.policies.recurrent.PilotPolicy",
}
# A new key whose packaged value keeps the earlier behaviour needs no entry.
ADDED_SETTINGS = {
    "wandersplat.policies.baselines.OraclePolicy": {"stop_distance_m": AddedSetting(default=0.15, legacy_value=0.0)},
}


def update_targets(settings: Any) -> Any:
    """Return a copy of a policy's settings in which each `_target_`, at any depth, has its current path."""

    def update_leaf(path: KeyPath, value: Any) -> Any:
        is_target = path[-1:] == ("_target_",) and isinstance(value, str)
        return RENAMED_TARGETS.get(value, value) if is_target else value

    return map_leaves(settings, update_leaf)


def add_default_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return current settings with each of `ADDED_SETTINGS` explicit, so that only an earlier release stores none."""
    added_settings = ADDED_SETTINGS.get(str(settings.get("_target_")), {})
    return settings | {key: added.default for key, added in added_settings.items() if key not in settings}


def upgrade_stored_settings(stored_settings: dict[str, Any]) -> dict[str, Any]:
    """Return the current settings that give the behaviour of stored ones."""
    settings = update_targets(stored_settings)
    added_settings = ADDED_SETTINGS.get(str(settings.get("_target_")), {})
    return settings | {key: added.legacy_value for key, added in added_settings.items() if key not in settings}


def restore_legacy_values(settings: dict[str, Any], stored_settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with the legacy value of each added setting that is at its default and was not stored."""
    added_settings = ADDED_SETTINGS.get(str(settings.get("_target_")), {})
    return settings | {
        key: added.legacy_value
        for key, added in added_settings.items()
        if key not in stored_settings and settings.get(key, added.default) == added.default
    }
