"""Loads a policy's YAML through Hydra's compose API, without changing directory, and applies `policy.*` overrides."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from wandersplat.configs import CONFIG_DIRECTORY_VARIABLE
from wandersplat.configs.identity_comparison import PACKAGED_CONFIG_DIRECTORY
from wandersplat.configs.migrations import update_targets
from wandersplat.configs.overrides import Override
from wandersplat.configs.value_trees import format_key, iter_leaves
from wandersplat.sim.config import PRESETS
from wandersplat.utils.errors import InputError, format_suggestion
from wandersplat.utils.yaml_files import create_yaml_error, read_yaml_text

USER_CONFIG_DIRECTORY = Path("configs/benchmark")
SEARCH_DIRECTORIES = (USER_CONFIG_DIRECTORY, Path("configs/train"), PACKAGED_CONFIG_DIRECTORY)  # By precedence.
_PRIMARY_CONFIG_NAME = "wandersplat_primary"


class YamlDirectorySource(ConfigSource):
    """A directory of YAML files. Unlike Hydra's own source, it accepts a byte-order mark and bounds alias expansion."""

    @staticmethod
    def scheme() -> str:
        return "wandersplat"

    def load_config(self, config_path: str) -> ConfigResult:
        text = read_yaml_text(self._get_file_path(config_path))
        return ConfigResult(
            provider=self.provider,
            path=self.full_path(),
            config=OmegaConf.load(io.StringIO(text)),
            header=self._get_header_dict(text.removeprefix("---")),
        )

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._get_file_path(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        for path in Path(self.path, config_path).iterdir():
            self._list_add_result(names, str(Path(config_path, path.name)), path.name, results_filter)
        return sorted(set(names))

    def _get_file_path(self, config_path: str) -> Path:
        return Path(self.path, self._normalize_file_name(config_path))


def list_search_directories() -> tuple[Path, ...]:
    """Return the directories of config files, by precedence.

    Raises:
        InputError: If `--config-dir` is not a directory, since a packaged policy would be scored instead of the user's.
    """
    if not os.environ.get(CONFIG_DIRECTORY_VARIABLE):
        return SEARCH_DIRECTORIES
    directory = Path(os.environ[CONFIG_DIRECTORY_VARIABLE]).expanduser()
    if not directory.is_dir():
        raise InputError(f"--config-dir ({CONFIG_DIRECTORY_VARIABLE}) is {directory}, which is not a directory.")
    return (directory, *SEARCH_DIRECTORIES)


def list_policy_files() -> dict[str, Path]:
    """Return the YAML file of each policy, by name."""
    directories = list_search_directories()
    return {path.stem: path for directory in reversed(directories) for path in directory.glob("policy/*.yaml")}


def find_policy_file(name: Any) -> Path:
    """Return the YAML file of a policy. The name is looked up among the existing files, so it cannot be a path.

    Raises:
        InputError: If there is no policy of that name.
    """
    paths = list_policy_files()
    choices = f"Use one of {', '.join(sorted(paths))}, or write {list_search_directories()[0]}/policy/NAME.yaml."
    if not name:
        raise InputError(f"No policy is selected: add policy=NAME. {choices}")
    # If a packaged policy of the same name were used instead, the scores would be those of the wrong policy.
    for directory in list_search_directories():
        for path in directory.glob("policy/*.yml"):
            if path.stem == name and not path.with_suffix(".yaml").exists():
                raise InputError(f"{path}: Hydra reads only .yaml files. Rename it to {name}.yaml.")
    if name not in paths:
        raise InputError(f"Unknown policy {name!r}. {format_suggestion(str(name), paths) or choices}")
    return paths[name]


def compose_policy_file(path: Path | None, group_overrides: Sequence[Override] = ()) -> dict[str, Any]:
    """Compose a policy's YAML with its defaults list. This also sets up resolvers such as `${hydra:runtime.cwd}`.

    Args:
        path: The result of `find_policy_file`, or None for a command without a policy.
        group_overrides: Overrides that select other files for the defaults list.

    Returns:
        The unresolved tree. It holds `policy`, and any other key that a `# @package _global_` file sets.

    Raises:
        InputError: If a file is invalid, or the policy has no `_target_`.
    """
    for preset_name in PRESETS:
        ConfigStore.instance().store(group="rules", name=preset_name, node={"rules": preset_name}, package="_global_")
    defaults = [{"rules": None}, {"policy": path.stem if path else None}]
    tree, _ = compose_defaults(defaults, group_overrides, YamlDirectorySource, path or USER_CONFIG_DIRECTORY)
    settings = tree.get("policy")
    if path and not (isinstance(settings, dict) and isinstance(settings.get("_target_"), str)):
        if isinstance(settings, dict) and "policy" in settings:
            raise InputError(f"{path} names no class at its top level. Make `# @package _global_` its first line.")
        raise InputError(f"{path} names no class. Add a line such as `_target_: my_module.MyPolicy`.")
    return update_targets(tree)


def compose_defaults(
    defaults: Sequence[Any], group_overrides: Sequence[Override], source_class: type[YamlDirectorySource], path: Path
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Compose a defaults list from the search directories, which `source_class` reads.

    Returns:
        The unresolved tree without Hydra's own section, and the selected option of each config group.

    Raises:
        InputError: If a file is invalid. The message names `path`.
    """
    # Hydra searches the directory of the primary config first, so that config is kept in memory.
    search_path = [f"{source_class.scheme()}://{entry}" for entry in list_search_directories() if entry.is_dir()]
    primary_config = {"defaults": ["_self_", *defaults], "hydra": {"searchpath": search_path}}
    ConfigStore.instance().store(name=_PRIMARY_CONFIG_NAME, node=primary_config)
    try:
        with hydra.initialize(version_base="1.3", config_path=None):
            Plugins.instance().register(source_class)
            override_texts = [override.text for override in group_overrides]
            config = hydra.compose(_PRIMARY_CONFIG_NAME, override_texts, return_hydra_config=True)
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError, RecursionError) as error:
        raise create_yaml_error(path, error) from None
    HydraConfig.instance().set_config(config)
    tree: Any = OmegaConf.to_container(config)
    choices = tree.pop("hydra")["runtime"]["choices"]
    return tree, choices


def apply_policy_overrides(settings: dict[str, Any], overrides: Sequence[Override]) -> dict[str, Any]:
    """Return a policy's unresolved settings with `policy.KEY` overrides applied in order, as Hydra applies them.

    Raises:
        InputError: If an override without `+` names a key that the settings lack, or a value is malformed.
    """
    config = OmegaConf.create({"policy": settings})
    for override in overrides:
        try:
            if override.operation == "delete":
                parent_key, _, name = override.key.rpartition(".")
                parent = OmegaConf.select(config, parent_key)
                OmegaConf.set_struct(config, False)
                del parent[int(name) if OmegaConf.is_list(parent) else name]
            else:
                OmegaConf.set_struct(config, True)
                OmegaConf.update(config, override.key, override.value, force_add=override.operation == "add")
        except (LookupError, AttributeError, TypeError):
            known_keys = [format_key(key_path) for key_path, _ in iter_leaves({"policy": settings})]
            advice = format_suggestion(override.key, known_keys) or f"To add it, write +{override.key}=VALUE."
            raise InputError(f"Unknown config key {override.key}: the policy's YAML lacks it. {advice}") from None
        except (OmegaConfBaseException, ValueError) as error:
            raise InputError(f"Invalid config: {override.key}: {get_first_line(error)}.") from None
    updated_settings: Any = OmegaConf.to_container(config.policy)
    if not isinstance(updated_settings.get("_target_"), str):
        raise InputError("policy._target_ must be the dotted path of a class or function.")
    return update_targets(updated_settings)


def get_first_line(error: Exception) -> str:
    """Return the message of an OmegaConf error without the lines of context that follow it."""
    return str(error).strip().partition("\n")[0].rstrip(".")
