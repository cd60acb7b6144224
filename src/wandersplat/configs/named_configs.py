"""Loads the file that `--config-name` selects. Hydra composes its defaults list, and the result is a list of keys."""

from dataclasses import replace
from pathlib import Path

from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from wandersplat.configs.config_keys import ConfigLayer
from wandersplat.configs.hydra_frontend import YamlDirectorySource, compose_defaults, list_search_directories
from wandersplat.configs.overrides import Override
from wandersplat.utils.config_parser import flatten_mapping
from wandersplat.utils.errors import InputError, format_suggestion

# In a defaults list, `GROUP: NAME` means the override `GROUP=NAME`. Those files are loaded as the override's are.
CHOICE_GROUPS = ("policy", "robot", "rules", "task")


class NamedConfigSource(YamlDirectorySource):
    """A directory in which every option of `CHOICE_GROUPS` exists and is empty, so that Hydra only records it."""

    @staticmethod
    def scheme() -> str:
        return "wandersplat-named"

    def load_config(self, config_path: str) -> ConfigResult:
        if _is_choice(config_path):
            header: dict[str, str | None] = {"package": "_global_"}
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create(), header)
        result = super().load_config(config_path)
        values = OmegaConf.to_container(result.config)
        if not isinstance(values, dict):
            raise ValueError("expected a mapping of config keys at the top level")
        if isinstance(values.get("defaults"), list):  # An override supplies a mandatory choice after the composition.
            mandatory_entries = [{group: "???"} for group in CHOICE_GROUPS]
            values["defaults"] = [
                dict.fromkeys(entry) if entry in mandatory_entries else entry for entry in values["defaults"]
            ]
        return replace(result, config=OmegaConf.create(values))

    def is_group(self, config_path: str) -> bool:
        return config_path in CHOICE_GROUPS or super().is_group(config_path)

    def is_config(self, config_path: str) -> bool:
        return _is_choice(config_path) or super().is_config(config_path)


def read_named_config(name: str) -> ConfigLayer:
    """Return the keys of `NAME.yaml`, from the first of the search directories that has it.

    Raises:
        InputError: If there is no such file, or it is invalid.
    """
    directories = list_search_directories()
    paths = {path.stem: path for directory in reversed(directories) for path in directory.glob("*.yaml")}
    path = paths.get(name.removesuffix(".yaml"))
    if path is None:
        advice = format_suggestion(name, paths) or "Give its directory with --config-dir, and only its name here."
        raise InputError(f"--config-name is {name!r}, but {directories[0]} has no such .yaml file. {advice}")
    tree, choices = compose_defaults([path.name], [], NamedConfigSource, path)
    overrides = [Override(group, choices[group]) for group in CHOICE_GROUPS if choices.get(group)]
    overrides += [Override(key, value, "add") for key, value in flatten_mapping(tree).items()]
    return ConfigLayer(str(path), overrides, is_shared=True)


def _is_choice(config_path: str) -> bool:
    return str(Path(config_path).parent) in CHOICE_GROUPS
