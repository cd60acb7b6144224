"""The manual's Python examples run unchanged, and its links resolve."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from wandersplat.datasets.generated import generate
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.datasets.wanderland import WORLD_TO_DATASET
from wandersplat.sim.config import PRESETS
from wandersplat.splats import save_ply

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    if "import gymnasium" in EXAMPLES[name]:
        pytest.importorskip("gymnasium")
    monkeypatch.chdir(tmp_path)
    if "scan.ply" in EXAMPLES[name]:
        splats = generate("flat", num_gaussians=60_000, size_m=(9, 8), sh_degree=0).splats
        save_ply("scan.ply", rotate_splats(splats, WORLD_TO_DATASET[:3, :3]))
    # The default step limit would make an example take minutes on a CPU.
    monkeypatch.setitem(PRESETS, "wanderland", PRESETS["wanderland"].apply_overrides({"env.max_steps": 8}))
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(EXAMPLES[name], name, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
