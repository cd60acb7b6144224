"""Static discovery of the source files of a user's policy. No module is imported, so the coordinator stays light."""

import ast
import importlib.machinery
import importlib.metadata
import importlib.util
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Libraries open these formats in native code, which raises no audit event, so their paths are found in the source.
NATIVE_WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".pt", ".h5", ".hdf5", ".gguf", ".engine", ".tflite", ".pb")
MAX_PATH_LENGTH = 255
_FALSE_CONDITIONS = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_WRITER_NAMES = ("save", "write", "export", "dump")


@dataclass
class PolicySources:
    """The code of a policy, apart from the standard library, this package and third-party dependencies.

    Attributes:
        modules: Each module's file, by a name that is independent of its location, such as `package/module.py`.
        installed_packages: The files or directories in site-packages that count as a whole, by top-level name.
        import_roots: The directory that each top-level module or package was found in.
        weight_files: Existing weight files that string literals in `modules` name.
    """

    modules: dict[str, Path] = field(default_factory=dict)
    installed_packages: dict[str, list[Path]] = field(default_factory=dict)
    import_roots: dict[str, Path] = field(default_factory=dict)
    weight_files: set[Path] = field(default_factory=set)


@dataclass(frozen=True)
class _ModuleLocation:
    file: Path | None  # None for a namespace package.
    submodule_directories: tuple[Path, ...]


def find_policy_sources(targets: Iterable[str]) -> PolicySources:
    """Follow the imports of each `_target_` transitively, including the imports inside functions.

    Args:
        targets: Dotted paths of classes or functions. They are searched for in the working directory and `sys.path`.
    """
    sources = PolicySources()
    pending = list(targets)
    target_packages = {target.partition(".")[0] for target in pending}
    locations: dict[str, _ModuleLocation | None] = {}
    while pending:
        parts = pending.pop().split(".")
        if parts[0] == PACKAGE_DIRECTORY.name:
            continue
        parent = None
        for count, part in enumerate(parts, start=1):
            name = ".".join(parts[:count])
            if name not in locations:
                location = _find_module(part, parent.submodule_directories) if parent else _find_top_level_module(part)
                if location and not parent:
                    location = _classify_top_level_module(name, location, sources, is_target=name in target_packages)
                locations[name] = location
                if location and location.file:
                    pending.extend(_add_module(name, location.file, location.submodule_directories, sources))
            parent = locations[name]
            if parent is None:
                break
    return sources


def is_library_path(path: Path) -> bool:
    """Return whether `path` is in the standard library, in site-packages or in this package."""
    directories = (PACKAGE_DIRECTORY, Path(sysconfig.get_path("stdlib")), *_list_site_directories())
    return any(path.is_relative_to(directory) for directory in directories)


@cache
def _list_site_directories() -> tuple[Path, ...]:
    return tuple(Path(directory) for directory in (*site.getsitepackages(), site.getusersitepackages()))


@cache
def _list_locally_built_packages() -> frozenset[str]:
    """Return the top-level names that were installed from a directory, an archive or a repository, not an index."""
    names: set[str] = set()
    for site_directory in _list_site_directories():
        for marker_path in site_directory.glob("*.dist-info/direct_url.json"):
            distribution = importlib.metadata.Distribution.at(marker_path.parent)
            if (distribution.read_text("INSTALLER") or "").strip() != "conda":  # conda builds everything locally.
                names.update(file.parts[0].partition(".")[0] for file in distribution.files or ())
    return frozenset(names)


def _find_top_level_module(name: str) -> _ModuleLocation | None:
    if not name.isidentifier() or name in sys.builtin_module_names:
        return None
    location = _find_module(name, [Path.cwd(), *(Path(entry).absolute() for entry in sys.path)])
    if location and location.file:
        return location
    # An editable install may add a finder instead of an entry of `sys.path`.
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
        if spec is not None:
            directories = [Path(entry) for entry in spec.submodule_search_locations or ()]
            if spec.has_location and spec.origin:
                return _ModuleLocation(Path(spec.origin), tuple(directories))
            namespace_directories = (*(location.submodule_directories if location else ()), *directories)
            return _ModuleLocation(None, tuple(directory for directory in namespace_directories if directory.is_dir()))
    return location


def _find_module(name: str, directories: Iterable[Path]) -> _ModuleLocation | None:
    """Search as the import system does. Its own finder needs the parent of a namespace package to be imported."""
    if not name.isidentifier():
        return None
    namespace_directories = []
    for directory in directories:
        with suppress(OSError):
            if (directory / name / "__init__.py").is_file():
                return _ModuleLocation(directory / name / "__init__.py", (directory / name,))
            for suffix in (*importlib.machinery.EXTENSION_SUFFIXES, ".py"):
                if (directory / f"{name}{suffix}").is_file():
                    return _ModuleLocation(directory / f"{name}{suffix}", ())
            if (directory / name).is_dir():
                namespace_directories.append(directory / name)
    return _ModuleLocation(None, tuple(namespace_directories)) if namespace_directories else None


def _classify_top_level_module(
    name: str, location: _ModuleLocation, sources: PolicySources, *, is_target: bool
) -> _ModuleLocation | None:
    """Record a top-level module or package, and return the part of it whose imports are to be followed."""
    paths = list(location.submodule_directories) or ([location.file] if location.file else [])
    installed_paths = [path for path in paths if any(map(path.is_relative_to, _list_site_directories()))]
    # Parsing an installed package would take seconds if it were as large as torch. Hashing all of it is fast.
    if installed_paths and (is_target or name in _list_locally_built_packages()):
        sources.installed_packages[name] = installed_paths
    user_paths = [path for path in paths if not is_library_path(path)]
    if not user_paths:
        return None
    sources.import_roots[name] = user_paths[0].parent
    return _ModuleLocation(location.file, tuple(path for path in location.submodule_directories if path in user_paths))


def _add_module(name: str, file: Path, submodule_directories: tuple[Path, ...], sources: PolicySources) -> list[str]:
    """Record a module, and return the dotted names that it may import."""
    package = name if submodule_directories else name.rpartition(".")[0]
    sources.modules["/".join([*filter(None, package.split(".")), file.name])] = file
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(_iter_executed_nodes(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, OSError, RecursionError):
        return []  # An extension module, or an error that building the policy will report.

    literals = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    written_literals = {literal for node in nodes for literal in _list_written_literals(node)}
    sources.weight_files.update(_find_weight_files(literals - written_literals, file))

    imported_names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imported_names += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            first_argument = node.args[0] if node.args else None
            if isinstance(first_argument, ast.Constant):
                with suppress(ImportError):
                    imported_names.append(importlib.util.resolve_name(str(first_argument.value), package))
    return imported_names


def _iter_executed_nodes(root: ast.AST) -> Iterator[ast.AST]:
    """Walk a module, without the blocks that never run when it is imported."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in _FALSE_CONDITIONS:
            pending.extend(node.orelse)
        else:
            pending.extend(ast.iter_child_nodes(node))


def _list_written_literals(node: ast.AST) -> list[str]:
    """Return the string literals in a call such as `torch.save(state, "last.pt")`."""
    if not isinstance(node, ast.Call):
        return []
    function_name = ast.unparse(node.func).rpartition(".")[2]
    if not function_name.startswith(_WRITER_NAMES):
        return []
    return [str(child.value) for child in ast.walk(node) if isinstance(child, ast.Constant)]


def _find_weight_files(literals: set[str], module_file: Path) -> Iterator[Path]:
    """Yield the weight files that a literal names, alone or joined to a literal that names a directory."""
    paths = [literal for literal in literals if 0 < len(literal) <= MAX_PATH_LENGTH and literal.isprintable()]
    file_names = [path for path in paths if path.endswith(NATIVE_WEIGHT_SUFFIXES)]
    if not file_names:
        return
    for base_directory in {Path.cwd(), module_file.parent}:
        for directory_name in (".", *paths):
            for file_name in file_names:
                with suppress(OSError, RuntimeError):
                    candidate = base_directory / directory_name / Path(file_name).expanduser()
                    if candidate.is_file():
                        yield candidate
