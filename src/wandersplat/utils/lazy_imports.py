"""Lazy exports, so that importing a package does not import torch or Numba."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def create_lazy_getattr(package_name: str, module_by_name: dict[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports each exported name on first access.

    Args:
        package_name: The `__name__` of the package.
        module_by_name: For each exported name, the module that defines it, relative to the package.
    """

    def import_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        module = import_module(f"{package_name}.{module_by_name[name]}")
        return getattr(module, name)

    return import_attribute
