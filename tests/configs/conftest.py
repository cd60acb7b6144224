import sys
from pathlib import Path

import pytest

from wandersplat.configs import file_tracking
from wandersplat.utils import credentials


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    """An empty working directory. The modules and secrets of a test's policy do not outlive the test."""
    directory = tmp_path / "café [1], a=b"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(credentials, "_registered_secrets", set())
    monkeypatch.setattr(file_tracking, "_active_tracker", None)
    yield directory
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__") if hasattr(module, "__dict__") else ""):
            del sys.modules[name]


@pytest.fixture
def write_files():
    """A function that writes texts by path, relative to the working directory."""

    def write_texts(texts):
        for name, text in texts.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")

    return write_texts


@pytest.fixture
def write_policy_yaml(write_files):
    """A function that writes the YAML file of the user's policy, which is named `mine` by default."""
    return lambda text, file_name="mine.yaml": write_files({f"configs/benchmark/policy/{file_name}": text})
