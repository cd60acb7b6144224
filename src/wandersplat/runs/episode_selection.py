"""Selection of a run's episodes by id or by outcome, as `--episodes` and `--videos` take them."""

from collections.abc import Collection, Iterable

from wandersplat.runs.records import EpisodeKey, EpisodeSummary, format_session_id
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.errors import InputError, format_suggestion

SELECTOR_ADVICE = "Give ids as SCENE_EPISODE, separated by commas, or `failed`."


def selects_failures(selector: str) -> bool:
    """Return whether `selector` is the keyword `failed`."""
    return selector.strip().lower() == "failed"


def select_episodes(
    selector: str, known_keys: Collection[EpisodeKey], summaries: Iterable[EpisodeSummary] = ()
) -> set[EpisodeKey]:
    """Return the episodes that a selector names.

    Args:
        selector: `all`, `failed`, or ids separated by commas or spaces. An id is SCENE_EPISODE, or the episode's own id
            if only one scene has it.
        known_keys: The episodes to select from.
        summaries: The stored outcomes, for `failed`.

    Raises:
        InputError: If an id is unknown or ambiguous.
    """
    if selector.strip().lower() == "all":
        return set(known_keys)
    if selects_failures(selector):
        failed_keys = {
            summary.key for summary in summaries if isinstance(summary, ScoredEpisode) and not summary.success
        }
        return failed_keys.intersection(known_keys)

    keys_by_name: dict[str, list[EpisodeKey]] = {}
    for key in known_keys:
        keys_by_name.setdefault(key[1], []).append(key)
    keys_by_name |= {format_session_id(*key): [key] for key in known_keys}

    selected_keys = set()
    for name in _split_selector(selector, keys_by_name):
        if name not in keys_by_name:
            raise InputError(f"There is no episode {name}. {format_suggestion(name, keys_by_name) or SELECTOR_ADVICE}")
        first_key, *other_keys = keys_by_name[name]
        if other_keys:
            raise InputError(f"Several scenes have an episode {name}. Write it as {format_session_id(*first_key)}.")
        selected_keys.add(first_key)
    if not selected_keys:
        raise InputError(f"No episode was named. {SELECTOR_ADVICE}")
    return selected_keys


def _split_selector(selector: str, known_names: Collection[str]) -> list[str]:
    """Split at commas and then at spaces, except inside a known id."""
    if selector.strip() in known_names:
        return [selector.strip()]
    parts = map(str.strip, selector.split(","))
    return [name for part in parts for name in ([part] if part in known_names else part.split())]
