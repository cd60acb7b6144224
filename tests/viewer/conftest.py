import pytest
from scans.room_scan import copy_scan, create_room_scan

from wandersplat.api.viewer_policies import create_scene_policy_loaders
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ViewerConfig
from wandersplat.viewer.session import ViewerSession

OVERRIDES = ["env.width=64", "env.height=36", "env.dt=0.25", "env.stuck_steps=15"]


@pytest.fixture(scope="module")
def original_scene(tmp_path_factory):
    return create_room_scan(tmp_path_factory.mktemp("scan") / "rooms.ply")


@pytest.fixture
def create_session(original_scene, tmp_path, monkeypatch):
    """Opens a scan of two rooms, in an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wandersplat.report.top_down_view.MAX_SIDE_PX", 200)

    def open_scan():
        return ViewerSession(
            copy_scan(original_scene, tmp_path),
            resolve_config(ViewerConfig, OVERRIDES).config.simulation,
            device="cpu",
            replay_loaders={},
            policy_loaders=create_scene_policy_loaders(OVERRIDES, "wanderland"),
        )

    return open_scan
