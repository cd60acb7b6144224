"""Registries, which map the `type` name in a config to the config class of an implementation."""

from pkgutil import resolve_name
from typing import Any, ClassVar

from wandersplat.utils.errors import InputError, format_suggestion


class Registry:
    """The implementations of one extension point. Each is imported on first use.

    An installed package adds an implementation through an entry point in the group `wandersplat.KIND`. Python code
    can call `register` instead. Stored files hold only `type` names, so they cannot select other code.

    Args:
        kind: Plural name of the extension point, such as `tasks`.
        builtins: The `module:ConfigClass` path of each built-in `type` name.
    """

    def __init__(self, kind: str, builtins: dict[str, str]) -> None:
        self.kind = kind
        self._entries: dict[str, str | type] = dict(builtins)

    def register[ConfigClass: type[ComponentConfig]](self, config_class: ConfigClass) -> ConfigClass:
        """Add `config_class` under its `type` name, and return it, so that this method is also a decorator.

        Raises:
            InputError: If another class already has that name.
        """
        path = f"{config_class.__module__}:{config_class.__qualname__}"
        existing = self._entries.get(config_class.type, path)
        existing_path = existing if isinstance(existing, str) else f"{existing.__module__}:{existing.__qualname__}"
        if existing_path != path:
            raise InputError(f"The type {config_class.type!r} of {path} is already registered for {existing_path}.")
        self._entries[config_class.type] = config_class
        return config_class

    def list_names(self) -> list[str]:
        """Return the sorted `type` names, including those of installed packages."""
        return sorted({*self._entries, *self._find_entry_points()})

    def get_class(self, name: str) -> Any:
        """Import and return the config class of a `type` name.

        Raises:
            InputError: If no implementation has that name.
        """
        entry = self._entries.get(name) or self._find_entry_points().get(name)
        if entry is None:
            names = self.list_names()
            advice = format_suggestion(name, names) or f"Use one of: {', '.join(names)}."
            raise InputError(f"The type {name!r} is not among the registered {self.kind}. {advice}")
        return resolve_name(entry) if isinstance(entry, str) else entry

    def _find_entry_points(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {entry.name: entry.value for entry in entry_points(group=f"wandersplat.{self.kind}")}


class ComponentConfig:
    """Base class of the configs of an extension point. Concrete subclasses are frozen, keyword-only dataclasses.

    Attributes:
        registry: Set by the extension point's base config.
        type: Set by each implementation: its name in the registry.
    """

    registry: ClassVar[Registry]
    type: ClassVar[str]
