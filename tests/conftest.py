import os
import shutil
from pathlib import Path

import pytest

from wandersplat.utils.storage import get_cache_directory

SHARED_DIRECTORY = Path(os.environ.get("WANDERSPLAT_SHARED") or Path(__file__).resolve().parents[2] / "shared")

# Test processes share compiled kernels, although each has its own cache of navigation meshes.
os.environ.setdefault("NUMBA_CACHE_DIR", str(get_cache_directory() / "kernels"))


@pytest.fixture(scope="session")
def shared():
    """A function that returns the path of a public sample file, or skips the test if the file is absent."""

    def find_sample(relative_path):
        path = SHARED_DIRECTORY / relative_path
        if not path.exists():
            pytest.skip(f"the sample {relative_path} is absent")
        return path

    return find_sample


@pytest.fixture(scope="module")
def browser():
    """Chromium, shared by a module. Playwright's event loop would break other modules' use of asyncio."""
    from playwright.sync_api import expect, sync_playwright

    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=browser_path)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDERSPLAT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
