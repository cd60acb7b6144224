from pathlib import Path

import pytest
from sim.scene_fixtures import create_episode

import wandersplat as ws
from wandersplat.api.runs import read_comparable_scores
from wandersplat.cli.results import print_comparison
from wandersplat.policies.baselines import StraightPolicy


def test_compare_pairs_the_shared_episodes_and_counts_the_others(data, capsys):
    episodes = data["episodes"]
    episodes_by_run = {"a": episodes, "b": episodes[1:], "c": episodes[:1], "d": [create_episode(goal=(2, 7), id=1)]}
    for name, run_episodes in episodes_by_run.items():
        ws.evaluate(StraightPolicy(), **data | {"episodes": run_episodes, "output_directory": name})
    print_comparison(Path("a"), Path("b"), scoring=None, list_all=False)
    output = capsys.readouterr().out
    assert "2 paired episodes" in output
    assert "Left out 1 of the 3 scored episodes of a, such as rooms_0" in output
    assert "\n0 episodes changed" in output  # The episodes differ in length, so a wrong pairing would change them.

    with pytest.raises(ws.InputError, match="share no scored episode"):
        read_comparable_scores([Path("b"), Path("c")], shared_only=True)
    with pytest.raises(ws.InputError, match=r"episodes\.rooms_1 was"):
        read_comparable_scores([Path("a"), Path("d")], shared_only=True)
    with pytest.raises(ws.InputError, match="cannot be compared"):
        read_comparable_scores([Path("a"), Path("b")])
