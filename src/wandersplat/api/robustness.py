"""`wandersplat.evaluate_robustness`, and the sequence of runs that it shares with the `robustness` command."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from wandersplat.api.evaluation import evaluate
from wandersplat.api.runs import load_run, read_comparable_scores
from wandersplat.api.scenes import PathLike
from wandersplat.datasets.scene import Episode
from wandersplat.evaluation.perturbations import (
    BASELINE_NAME,
    COMBINATION_NAME,
    PERTURBATIONS,
    validate_perturbation_name,
)
from wandersplat.runs.robustness import RobustnessReport
from wandersplat.runs.score_arrays import Scoring
from wandersplat.runs.tables import select_scoring
from wandersplat.utils.errors import InputError


def evaluate_robustness(
    policy: Any,
    *,
    output_directory: PathLike,
    perturbations: Sequence[str] | None = None,
    episodes: Iterable[Episode] | None = None,
    scoring: Scoring | None = None,
    **options: Any,
) -> RobustnessReport:
    """Score a policy without any perturbation, and then with each. The same call resumes the runs.

    Args:
        policy: As in `evaluate`.
        output_directory: Receives one run directory for each perturbation, and `none`.
        perturbations: Names such as `motion_blur`. By default, each one that can affect the policy, and `all`.
        episodes: As in `evaluate`.
        scoring: `wandersplat`, which is the default, or `gn0`.
        **options: The other arguments of `evaluate`.

    Raises:
        InputError: If a name is unknown, the runs have not scored the same episodes, or as `evaluate` does.
    """
    episode_list = None if episodes is None else list(episodes)

    def run_perturbation(name: str, path: Path) -> None:
        evaluate(policy, episodes=episode_list, output_directory=path, perturbation=name, **options)

    return compare_perturbations(run_perturbation, Path(output_directory), perturbations, scoring)


def compare_perturbations(
    run_perturbation: Callable[[str, Path], None], root: Path, names: Sequence[str] | None, scoring: Scoring | None
) -> RobustnessReport:
    """Run the baseline and the perturbations, and pair their scores.

    Args:
        run_perturbation: Runs or resumes the evaluation with the named perturbation, in a directory.
        root: The parent of those directories.
        names: The perturbations, or None for the default of `evaluate_robustness`.
        scoring: The requested scoring.

    Raises:
        InputError: If a name is unknown, or the runs have not scored the same episodes.
    """
    if isinstance(names, str):
        raise InputError(f"perturbations is {names!r}; expected a list of names, such as [{names!r}].")
    for name in names or ():
        validate_perturbation_name(name)
    run_perturbation(BASELINE_NAME, root / BASELINE_NAME)
    baseline_run = load_run(root / BASELINE_NAME)
    if not baseline_run.scored_episodes:
        raise InputError(f"{baseline_run.path} has no scored episode, so there is no baseline to compare with.")
    skipped_names = []
    if names is None:
        inputs = baseline_run.policy_metadata.policy_inputs
        if inputs is not None:
            skipped_names = [name for name, entry in PERTURBATIONS.items() if not entry.can_affect(inputs)]
        names = [name for name in (*PERTURBATIONS, COMBINATION_NAME) if name not in skipped_names]
    names = [name for name in dict.fromkeys(names) if name != BASELINE_NAME]
    for name in names:
        run_perturbation(name, root / name)
    runs, _remarks = read_comparable_scores([root / name for name in (BASELINE_NAME, *names)], compare_simulation=False)
    return RobustnessReport(
        baseline=runs[0],
        perturbed=dict(zip(names, runs[1:], strict=True)),
        skipped=skipped_names,
        scoring=select_scoring(runs, scoring, preferred="wandersplat"),
    )
