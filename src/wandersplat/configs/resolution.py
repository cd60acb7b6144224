"""The one path from overrides, flags and YAML files to a command's typed config and its policy.

Precedence rises in this order: defaults, the preset, a checkpoint's values, the policy's YAML, GN0's YAML, a stored
run, flags, the file of `--config-name`, and overrides.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from wandersplat.configs import CONFIG_NAME_KEY
from wandersplat.configs.config_keys import (
    KEY_ALIASES,
    ROBOT_FILE_KEY,
    ConfigLayer,
    get_default_values,
    is_simulation_key,
    is_used_key,
    merge_layers,
)
from wandersplat.configs.gn0_frontend import read_experiment_keys
from wandersplat.configs.hydra_frontend import (
    apply_policy_overrides,
    compose_policy_file,
    find_policy_file,
    get_first_line,
)
from wandersplat.configs.migrations import add_default_settings
from wandersplat.configs.named_configs import read_named_config
from wandersplat.configs.overrides import Override, parse_override
from wandersplat.configs.policy_factory import PolicyFactory, get_class_hook
from wandersplat.configs.policy_identity import format_public_settings
from wandersplat.configs.schema import CommandConfig, NamedPolicyConfig
from wandersplat.configs.stored_policy import PolicyRestorer, StoredPolicy
from wandersplat.configs.value_trees import (
    escape_interpolations,
    has_key_prefix,
    map_leaves,
    set_dotted_value,
)
from wandersplat.datasets.config_keys import dump_dataset_keys, is_dataset_key, parse_dataset_keys
from wandersplat.datasets.registry import DatasetConfig
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.evaluation.config import RunnerConfig
from wandersplat.sim.config import ENV_KEYS, PRESETS, SimulationConfig, get_preset_variant
from wandersplat.utils.config_parser import dump_config, flatten_mapping, parse_config
from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError, escape_control_characters, format_suggestion

_NO_VALUES: Mapping[str, Any] = MappingProxyType({})
_FIELDS_BY_KEY = {"env.device": "device", "env.episodes_json": "episodes_json"}


@dataclass(frozen=True, kw_only=True)
class BaseValues:
    """Values that a stored run or a checkpoint has fixed. Only flags and overrides change them.

    Attributes:
        simulation: Replaces the preset, and the simulation keys of every YAML file.
        values: Other typed values, by dotted key.
        policy: The policy, unless the user selects another.
        restore_dataset: Returns the dataset config, given the user's dataset keys.
    """

    simulation: SimulationConfig | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    policy: StoredPolicy | None = None
    restore_dataset: Callable[[Mapping[str, Any]], DatasetConfig] | None = None


@dataclass(frozen=True)
class ResolvedConfig[Root: CommandConfig]:
    """The result of `resolve_config`.

    Attributes:
        config: The command's config.
        policy: The policy's factory, or None if the command builds no policy.
        dataset_keys: The dataset keys that the user set, with their resolved values.
        values: Every key that any source sets, apart from the policy's, with its resolved value.
    """

    config: Root
    policy: PolicyFactory | None
    dataset_keys: dict[str, Any]
    values: dict[str, Any] = field(repr=False)

    def get_policy(self) -> PolicyFactory:
        """Return `policy`, for a command that has one."""
        assert self.policy is not None
        return self.policy

    def reinterpolate_policy(self, simulation_values: Mapping[str, Any], runner: RunnerConfig) -> PolicyFactory:
        """Return the policy with interpolations such as `${env.dt}` resolved for another simulation and runner.

        Args:
            simulation_values: The serialized fields of a `SimulationConfig`, by dotted or nested key. They are data,
                and may name components that are not installed here.
            runner: The runner.

        Raises:
            InputError: If an interpolation cannot be resolved, or the policy's class rejects this number of workers.
        """
        config: Any = self.config
        policy = self.get_policy()
        values = {key: value for key, value in self.values.items() if not is_simulation_key(key)}
        values |= {key: value for key, value in flatten_mapping(simulation_values).items() if is_simulation_key(key)}
        values |= flatten_mapping({"runner": dump_config(runner)})
        tree = _create_tree(config.simulation, escape_interpolations(values), policy.written_settings)
        return replace(policy, settings=_resolve_key(tree, "policy"), worker_count=runner.num_workers)

    def format_settings(self) -> str:
        """Return each key that the command uses, with its value, as YAML without credentials."""
        config: Any = self.config
        values = flatten_mapping(dump_config(config))
        values = {key.removeprefix("simulation."): value for key, value in values.items()}
        values |= {key: values[name] for key, name in _FIELDS_BY_KEY.items() if name in values}
        if hasattr(config, "dataset"):
            values = {key: value for key, value in values.items() if not has_key_prefix(key, "dataset")}
            values |= dump_dataset_keys(config.dataset, config.selection)
        values |= {flat_key: values[key] for flat_key, key in ENV_KEYS.items() if key in values}
        tree: dict[str, Any] = {}
        for key, value in values.items():
            is_flat_only = key in ENV_KEYS.values() and "." not in key
            if is_used_key(KEY_ALIASES.get(key, key), type(config)) and not is_flat_only:
                set_dotted_value(tree, key, value)
        if self.policy is not None:
            tree["policy"] = self.policy.written_settings
        return yaml.safe_dump(format_public_settings(tree), sort_keys=False, allow_unicode=True)


def resolve_config[Root: CommandConfig](
    root_class: type[Root],
    overrides: Sequence[str],
    flags: Mapping[str, Any] = _NO_VALUES,
    *,
    default_preset: str | None = None,
    reserved_keys: Mapping[str, str] = _NO_VALUES,
    base: BaseValues | None = None,
) -> ResolvedConfig[Root]:
    """Resolve and validate the config of a command. No policy is built, and no scene is loaded.

    Args:
        root_class: The command's root config.
        overrides: Hydra overrides, as the user typed them.
        flags: Typed values by dotted key. They are never interpolated, and None means unset. A key `+policy.NAME`
            adds a setting that the policy's YAML lacks.
        default_preset: The preset of a scene that the command takes as an argument.
        reserved_keys: Keys that an argument of the command supersedes, each with the reason. An override of one is
            an error.
        base: Values that take precedence over YAML files.

    Raises:
        InputError: If a key is unknown or has no effect on the command, or a value or a file is invalid.
    """
    try:
        parsed_overrides = [parse_override(text) for text in overrides]
        config_names = [str(item.value) for item in parsed_overrides if item.key == CONFIG_NAME_KEY]
        layers = [read_named_config(name) for name in config_names[-1:]]
        layers.append(ConfigLayer("the overrides", [item for item in parsed_overrides if item.key != CONFIG_NAME_KEY]))
        _reject_keys([item.key for layer in layers for item in layer.overrides], reserved_keys)
        flags_layer = ConfigLayer("the flags", _convert_flags(flags))
        resolver = _ConfigResolver(root_class, [flags_layer, *layers], base or BaseValues())
        return resolver.resolve_config(default_preset or root_class.default_preset)
    except InputError as error:
        raise InputError(escape_control_characters(redact_text(str(error)))) from None


def resolve_named_policy(
    name: str, settings: Mapping[str, Any], flags: Mapping[str, Any], *, default_preset: str
) -> ResolvedConfig[NamedPolicyConfig]:
    """Resolve a packaged policy or a user's policy YAML for a Python caller, as `benchmark policy=NAME` does.

    Args:
        name: The policy's name.
        settings: Values that replace or extend those of the YAML, by dotted key below `policy`.
        flags: Other values, as in `resolve_config`.
        default_preset: The preset that the data selects.

    Returns:
        The policy, and a config that includes the keys which its YAML or its checkpoint sets.

    Raises:
        InputError: If there is no such policy, or its YAML or a value is invalid.
    """
    policy_flags = {f"+policy.{key}": value for key, value in settings.items()}
    return resolve_config(
        NamedPolicyConfig, [], {"policy": name, **flags, **policy_flags}, default_preset=default_preset
    )


class _ConfigResolver[Root: CommandConfig]:
    """Loads the sources of one command's config, merges them, and resolves their interpolations."""

    def __init__(self, root_class: type[Root], layers: list[ConfigLayer], base: BaseValues) -> None:
        self._root_class = root_class
        self._base = base
        self._field_names = {config_field.name for config_field in fields(root_class)}
        self._has_policy = is_used_key("policy", root_class)
        self._policy_overrides = [
            item for layer in layers for item in layer.overrides if self._is_policy_override(item)
        ]
        self._command_layers = [
            replace(layer, overrides=[item for item in layer.overrides if not self._is_policy_override(item)])
            for layer in layers
        ]
        self._command_values = merge_layers(self._command_layers, root_class)

        # `policy=NAME` replaces a stored policy, with its settings and its tag.
        self._stored_policy = None if "policy" in self._command_values else base.policy
        policy_name = self._stored_policy.identity.policy if self._stored_policy else self._command_values.get("policy")
        self._policy_path = find_policy_file(policy_name) if self._has_policy else None
        group_overrides = [item for item in self._policy_overrides if item.selects_group]
        self._policy_overrides = [item for item in self._policy_overrides if not item.selects_group]
        policy_tree = compose_policy_file(self._policy_path, group_overrides)
        self._local_settings = add_default_settings(policy_tree.pop("policy", None) or {})

        self._file_layers = [ConfigLayer.from_mapping(str(self._policy_path), policy_tree, is_shared=True)]
        experiment_name = self._command_values.get("exp_config", policy_tree.get("exp_config"))
        if experiment_name:
            experiment_keys = escape_interpolations(read_experiment_keys(str(experiment_name)))
            self._file_layers.append(ConfigLayer.from_mapping(experiment_name, experiment_keys, is_shared=True))

    def resolve_config(self, default_preset: str) -> ResolvedConfig[Root]:
        restorer = self._create_restorer()
        written_settings = self._apply_policy_overrides(
            restorer.restore_settings() if restorer else self._local_settings
        )
        values = self._merge_values({})

        # The dataset selects the preset, so the dataset's keys are resolved against a provisional one.
        tree = _create_tree(self._base.simulation or PRESETS[default_preset], values, written_settings)
        if restorer is not None:
            local_settings = self._apply_policy_overrides(self._local_settings, may_add=True)
            local_tree = _create_tree(self._base.simulation or PRESETS[default_preset], values, local_settings)
            restorer.validate_indirect_values(
                lambda key: _resolve_key(local_tree, key), lambda key: _resolve_key(tree, key)
            )
        dataset_keys = {key: _resolve_key(tree, key) for key in values if is_dataset_key(key)}
        arguments = self._create_dataset_arguments(dataset_keys)
        preset_name = arguments["dataset"].get_preset() if "dataset" in arguments else default_preset
        base_simulation = self._select_simulation(_resolve_key(tree, "rules"), preset_name)

        get_config_defaults = get_class_hook(written_settings.get("_target_", ""), "get_config_defaults")
        if get_config_defaults is not None:
            values = self._merge_values(get_config_defaults(_resolve_key(tree, "policy")))
        if ROBOT_FILE_KEY in values:
            base_simulation = base_simulation.apply_overrides({"robot": _resolve_key(tree, ROBOT_FILE_KEY)})
        tree = _create_tree(base_simulation, values, written_settings)
        resolved_values = {key: _resolve_key(tree, key) for key in values if key != "policy"}
        config = self._create_config(resolved_values, base_simulation, arguments)

        factory = self._create_factory(config, tree, written_settings) if self._has_policy else None
        if restorer is not None and factory is not None:
            restorer.validate_unstored_values(factory)
        inactive_keys = config.list_inactive_keys(is_remote_policy=factory is not None and factory.is_remote)
        _reject_keys(list(self._command_values), inactive_keys)
        return ResolvedConfig(config, factory, dataset_keys, resolved_values)

    def _is_policy_override(self, override: Override) -> bool:
        return self._has_policy and (override.key.startswith("policy.") or override.selects_group)

    def _create_restorer(self) -> PolicyRestorer | None:
        if self._stored_policy is None or self._policy_path is None:
            return None
        overridden_keys = [override.key for override in self._policy_overrides]
        return PolicyRestorer(self._stored_policy, self._local_settings, self._policy_path, overridden_keys)

    def _apply_policy_overrides(self, settings: dict[str, Any], *, may_add: bool = False) -> dict[str, Any]:
        overrides = self._policy_overrides
        if may_add:
            overrides = [Override(item.key, item.value, "add") for item in overrides if item.operation != "delete"]
        return add_default_settings(apply_policy_overrides(settings, overrides)) if self._has_policy else {}

    def _merge_values(self, checkpoint_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the unresolved value of each canonical key that any source sets."""
        checkpoint_values = escape_interpolations(checkpoint_values)
        checkpoint_layer = ConfigLayer.from_mapping("the checkpoint", checkpoint_values, is_shared=True)
        file_values = merge_layers([checkpoint_layer, *self._file_layers], self._root_class)
        if self._base.simulation is not None:
            file_values = {key: value for key, value in file_values.items() if not is_simulation_key(key)}
            file_values.pop("rules", None)
            file_values.pop(ROBOT_FILE_KEY, None)
        base_values = dict(self._base.values)
        if self._stored_policy is not None:
            base_values["policy_tag"] = self._stored_policy.identity.policy_tag
        base_layer = ConfigLayer.from_mapping("the stored run", escape_interpolations(base_values), is_shared=True)
        return merge_layers([base_layer, *self._command_layers], self._root_class, file_values)

    def _create_dataset_arguments(self, dataset_keys: dict[str, Any]) -> dict[str, Any]:
        if "dataset" not in self._field_names:
            return {}
        if self._base.restore_dataset is not None:
            return {"dataset": self._base.restore_dataset(dataset_keys), "selection": SelectionConfig()}
        dataset, selection = parse_dataset_keys(dataset_keys)
        return {"dataset": dataset, "selection": selection}

    def _select_simulation(self, explicit_preset: Any, default_preset: str) -> SimulationConfig:
        if explicit_preset is None:
            return self._base.simulation or PRESETS[default_preset]
        name = str(explicit_preset)
        if name not in PRESETS:
            advice = format_suggestion(name, PRESETS) or f"Use one of: {', '.join(PRESETS)}."
            raise InputError(f"Invalid config: rules is {name!r}, which is not a preset. {advice}")
        return get_preset_variant(name, default_preset)

    def _create_config(
        self, values: dict[str, Any], base_simulation: SimulationConfig, arguments: dict[str, Any]
    ) -> Root:
        nested_values = dict(arguments)
        if "simulation" in self._field_names:
            simulation_values = {key: value for key, value in values.items() if is_simulation_key(key)}
            try:
                nested_values["simulation"] = base_simulation.apply_overrides(simulation_values)
            except InputError as error:
                raise InputError(_name_flat_keys(str(error))) from None
        for key, value in values.items():
            field_key = _FIELDS_BY_KEY.get(key, key)
            if field_key.partition(".")[0] in self._field_names - arguments.keys():
                set_dotted_value(nested_values, field_key, value)
        return parse_config(self._root_class, nested_values)

    def _create_factory(self, config: Any, tree: DictConfig, written_settings: dict[str, Any]) -> PolicyFactory:
        assert self._policy_path is not None
        return PolicyFactory(
            name=self._policy_path.stem,
            path=self._policy_path,
            settings=_resolve_key(tree, "policy"),
            written_settings=written_settings,
            tag=config.policy_tag,
            worker_count=config.runner.num_workers,
        )


def _convert_flags(flags: Mapping[str, Any]) -> list[Override]:
    overrides = []
    for key, value in flags.items():
        is_added = key.startswith("+")
        if value is not None or is_added:
            plain_value = map_leaves(value, lambda _, leaf: str(leaf) if isinstance(leaf, Path) else leaf)
            overrides.append(
                Override(key.lstrip("+"), escape_interpolations(plain_value), "add" if is_added else "set")
            )
    return overrides


def _reject_keys(keys: list[str], reasons: Mapping[str, str]) -> None:
    for key in keys:
        for rejected_key, reason in reasons.items():
            if has_key_prefix(key, rejected_key):
                raise InputError(f"The config key {key} has no effect: {reason.rstrip('.')}.")


def _create_tree(simulation: SimulationConfig, values: dict[str, Any], policy_settings: dict[str, Any]) -> DictConfig:
    """Return the tree that interpolations refer to. Both keys of a field give the same value."""
    tree = escape_interpolations(dump_config(simulation))
    aliases = {alias: f"${{{key}}}" for alias, key in KEY_ALIASES.items()}
    for key, value in {**get_default_values(), **aliases, **values, "policy": policy_settings}.items():
        set_dotted_value(tree, key, value)
    try:
        return OmegaConf.create(tree)
    except OmegaConfBaseException as error:
        raise InputError(f"Invalid config: {error.full_key}: {get_first_line(error)}.") from None


def _resolve_key(tree: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(tree, key, throw_on_missing=True)
        return (
            OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value
        )
    except MissingMandatoryValue as error:
        raise InputError(
            f"The config key {error.full_key or key} is required. Add {error.full_key or key}=VALUE."
        ) from None
    except OmegaConfBaseException as error:
        raise InputError(f"Invalid config: {error.full_key or key}: {get_first_line(error)}.") from None


def _name_flat_keys(message: str) -> str:
    """Add the `env.NAME` spelling to the key in a message of `parse_config`."""
    for flat_key, key in ENV_KEYS.items():
        flat_name = flat_key if "." not in key else f"{key} ({flat_key})"
        message = message.replace(f"Invalid config: {key} is", f"Invalid config: {flat_name} is")
    return message
