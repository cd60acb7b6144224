"""A corrupt file in the navigation mesh cache or in Numba's kernel cache is rebuilt."""

import json
import os
import subprocess
import sys

import pytest

# Numba reads its cache once per process, so each access needs a new process.
CACHE_ACCESS_SCRIPT = """
import json

import numpy as np
from wandersplat.navmesh import Body, Ground, load_or_build_ground
from wandersplat.sim.kernels import wrap_angle

report = {"ground_built": False}

def build_ground():
    report["ground_built"] = True
    return Ground.from_occupancy(np.ones((20, 20), bool))

ground = load_or_build_ground("key", Body(), build_ground)
assert round(ground.area_m2, 6) == 1.0
assert wrap_angle(1.0) == 1.0
report["kernel_compiled"] = not wrap_angle.stats.cache_hits
print(json.dumps(report))
"""


def access_caches(cache_directory):
    """Use both caches in a new process, and return which of them missed."""
    environment = os.environ | dict.fromkeys(["WANDERSPLAT_CACHE", "NUMBA_CACHE_DIR"], str(cache_directory))
    command = [sys.executable, "-c", CACHE_ACCESS_SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize(
    ("suffix", "expected_misses"),
    [
        (".npz", {"ground_built": True, "kernel_compiled": False}),
        (".nbi", {"ground_built": False, "kernel_compiled": True}),
        (".nbc", {"ground_built": False, "kernel_compiled": True}),
    ],
)
def test_truncated_cache_file_is_rebuilt(tmp_path, suffix, expected_misses):
    assert access_caches(tmp_path) == {"ground_built": True, "kernel_compiled": True}
    (cache_path,) = tmp_path.rglob(f"*{suffix}")
    cache_path.write_bytes(cache_path.read_bytes()[:200])
    assert access_caches(tmp_path) == expected_misses
    assert access_caches(tmp_path) == {"ground_built": False, "kernel_compiled": False}
