"""Numba compilation with an on-disk cache that is keyed by the kernels' source code."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache, _CacheLocator

from wandersplat.utils.storage import get_cache_directory


def jit_cached(*, nogil: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that is equivalent to `njit(cache=True)`, with a safer cache.

    Numba invalidates a cached kernel only when the kernel's own file changes, which misses edits to the functions
    that it calls. This cache is keyed by every source file of the kernel's subpackage, so a kernel may call only
    functions of that subpackage.

    Args:
        nogil: Whether the compiled function releases the GIL.
        **options: Further options of `numba.njit`.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=nogil, **options)(function)
        dispatcher._cache = _KernelCache(function)  # Numba has no public API to replace a function's cache.
        return dispatcher

    return compile_lazily


@cache
def _compute_source_digest(package_name: str) -> str:
    source_hash = hashlib.sha256()
    for path in sorted(Path(str(files(package_name))).rglob("*.py")):
        source_hash.update(path.read_bytes())
    return source_hash.hexdigest()[:16]


class _SourceDigestLocator(_CacheLocator):
    """Stores a subpackage's kernels in a directory that is named after the digest of its sources."""

    def __init__(self, function: Callable[..., Any], source_path: str) -> None:
        package_name = ".".join(function.__module__.split(".")[:2])
        root = Path(os.environ.get("NUMBA_CACHE_DIR") or get_cache_directory() / "kernels")
        self._py_file = source_path
        self._digest = _compute_source_digest(package_name)
        self._directory = root / f"{package_name}-{self._digest}"
        self._line_number = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> "_SourceDigestLocator":
        return cls(function, source_path)

    def get_cache_path(self) -> str:
        return str(self._directory)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return str(self._line_number)


class _KernelCacheImpl(CompileResultCacheImpl):
    _locator_classes = (_SourceDigestLocator,)


class _KernelCache(FunctionCache):
    """Recompiles a kernel whose cache files are corrupt, and tolerates a read-only or full disk."""

    _impl_class = _KernelCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)
