"""Compilation of one module of arithmetic for several back ends, such as Numba and Triton."""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any


def compile_for_backend(
    source: ModuleType, jit: Callable[..., Any], wrap_constant: Callable[[float], Any], **replacements: Any
) -> Any:
    """Return a copy of a module whose functions are compiled for one back end, and call each other.

    Args:
        source: The module. Its functions must not have default arguments.
        jit: The decorator that is applied to each function.
        wrap_constant: Converts each float constant to a value that compiled code can read.
        **replacements: New values of globals. By convention, `xp` is `numpy` or `triton.language`, and `Real` is the
            type in annotations, which Triton resolves.
    """
    module = ModuleType(source.__name__)
    namespace = vars(module)
    for name, value in vars(source).items():
        if name.startswith("__"):  # Python 3.14 may add the function `__annotate__`.
            continue
        if isinstance(value, float):
            namespace[name] = wrap_constant(value)
        elif isinstance(value, FunctionType):
            namespace[name] = jit(FunctionType(value.__code__, namespace))
        else:
            namespace[name] = value
    namespace.update(replacements)
    return module
