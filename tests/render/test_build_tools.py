"""A GPU renderer reports missing build tools in one line, before Triton needs them."""

from types import SimpleNamespace

import pytest
import torch

import wandersplat as ws
from wandersplat.render.devices import validate_build_tools


@pytest.fixture(autouse=True)
def tools_directory(tmp_path, monkeypatch):
    """A directory that is both the PATH and Python's include directory, with `gcc` and `Python.h` in it."""
    (tmp_path / "gcc").touch(mode=0o755)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(
        "wandersplat.render.devices.sysconfig", SimpleNamespace(get_paths=lambda scheme: {"include": tmp_path})
    )
    return tmp_path


@pytest.mark.parametrize(
    ("file_name", "package_pattern"), [("gcc", "build-essential"), ("Python.h", r"python3\.\d+-dev")]
)
def test_error_names_missing_package_and_cpu_device(tools_directory, file_name, package_pattern):
    validate_build_tools()
    (tools_directory / file_name).unlink()
    with pytest.raises(ws.InputError, match=rf"\A[^\n]* Install {package_pattern} \([^\n]*device=cpu\.\Z"):
        validate_build_tools()


def test_cc_variable_selects_the_compiler(tools_directory, monkeypatch):
    monkeypatch.setenv("CC", "custom-cc")
    with pytest.raises(ws.InputError, match="custom-cc"):
        validate_build_tools()
    (tools_directory / "gcc").rename(tools_directory / "custom-cc")
    validate_build_tools()


def test_gpu_renderer_checks_build_tools(tools_directory, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("wandersplat.render.renderer.resolve_device", lambda name: torch.device("cuda", 0))
    (tools_directory / "gcc").unlink()
    with pytest.raises(ws.InputError, match="build-essential"):
        ws.Renderer()
