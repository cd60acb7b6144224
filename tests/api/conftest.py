import pytest
from sim.scene_fixtures import create_episode, create_two_room_scene


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The arguments of `evaluate` for three solvable episodes, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    episodes = [create_episode(start=(2, 5), goal=(4 + index, 5), id=index) for index in range(3)]
    return {"scenes": [create_two_room_scene()], "episodes": episodes, "output_directory": "out"}
