import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import wandersplat

# As docs/architecture.md lists them. A package may import only those after it.
PACKAGES = (
    *("cli", "api", "configs", "learn", "viewer", "report", "evaluation", "exporters"),
    *("policies", "sim", "pedestrians", "datasets", "runs", "noise", "navmesh", "render", "splats", "utils"),
)
SOURCE_ROOT = Path(wandersplat.__file__).parent


@pytest.fixture(scope="module")
def import_graph():
    """The modules that each module imports anywhere, including inside functions and under TYPE_CHECKING."""
    paths = {
        ".".join(path.relative_to(SOURCE_ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE_ROOT.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                submodules = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module].update(name if name in paths else node.module for name in submodules)
    return {module: imported_modules & paths.keys() for module, imported_modules in graph.items()}


def get_layer(module):
    """The top-level modules come before every package."""
    package = [*module.split("."), "__main__"][1]
    return -1 if package == "__main__" else PACKAGES.index(package)


def test_imports_point_down_the_package_table(import_graph):
    upward_imports = [
        f"{module} imports {imported}"
        for module, imported_modules in import_graph.items()
        for imported in imported_modules
        if get_layer(imported) < get_layer(module)
    ]
    assert upward_imports == []


def test_modules_form_no_import_cycle(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(import_graph)


@pytest.mark.parametrize(
    ("modules", "excluded_libraries"),
    [
        ("wandersplat.cli.main", {"numpy", "torch", "numba", "hydra", "pyarrow"}),
        ("wandersplat.cli.results", {"torch", "numba", "hydra", "pyarrow"}),
        ("wandersplat.cli.evaluation", {"torch", "numba", "gymnasium"}),
    ],
)
def test_commands_do_not_import_slow_libraries_that_they_do_not_need(modules, excluded_libraries):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded_modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert excluded_libraries & set(loaded_modules.split()) == set()
