"""Tests of the GPU kernels that need no GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")

KERNEL_NAMES = {
    "plan_slabs",
    "build_active_sat",
    "select_clusters",
    "project_clusters",
    "count_extra_chunks",
    "allocate_lists",
    "scatter_intersections",
    "sort_bins",
    "blend_tiles",
    "blend_long_tiles",
}


def run_kernel_check(*arguments, **environment):
    """Run `without_gpu.py` in a subprocess, and return the words that it prints."""
    command = [sys.executable, "-m", "render.without_gpu", *arguments]
    tests_directory = Path(__file__).parents[1]
    process = subprocess.run(command, cwd=tests_directory, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


@pytest.mark.parametrize(
    ("compute_capability", "render_mode", "outputs"),
    [("80", "classic", "rgb"), ("89", "antialiased", "depth"), ("90", "antialiased", "surface")],
)
def test_all_kernels_compile(compute_capability, render_mode, outputs):
    assert set(run_kernel_check("compile", compute_capability, render_mode, outputs)) == KERNEL_NAMES


@pytest.mark.parametrize("render_mode", ["classic", "antialiased"])
def test_interpreted_kernels_match_reference(render_mode):
    pytest.importorskip("triton", minversion="3.8", reason="older interpreters fail on NumPy 2.4")
    assert run_kernel_check(render_mode, TRITON_INTERPRET="1") == ["matches"]
