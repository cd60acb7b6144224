"""Builds the policy that a YAML file describes, in any process, and identifies it."""

import os
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from wandersplat.configs.file_tracking import FileAccess, FileTracker, PathAnchors, find_changed_inputs, read_file_log
from wandersplat.configs.identity_comparison import PACKAGED_CONFIG_DIRECTORY, find_identity_differences
from wandersplat.configs.migrations import restore_legacy_values
from wandersplat.configs.policy_identity import (
    OPENED_PREFIX,
    WRITTEN_PREFIX,
    DigestCalculator,
    find_named_paths,
    find_policy_secrets,
    format_public_settings,
)
from wandersplat.configs.policy_sources import PolicySources, find_policy_sources
from wandersplat.configs.value_trees import KeyPath, has_interpolation, iter_leaves, map_leaves
from wandersplat.policies.errors import POLICY_EXCEPTIONS, describe_exception
from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils.credentials import redact_text, register_secrets
from wandersplat.utils.errors import InputError, escape_control_characters
from wandersplat.utils.hub_errors import explain_hub_denial

_LAB_PACKAGE = "wanderland_lab"
# Only these targets are imported to read their hooks. Any other may import torch into the coordinator.
_LIGHT_PACKAGES = ("wandersplat.policies.remote.", "wandersplat.configs.")
# The tracker of the policy under construction, whose constructor may use another factory.
_enclosing_tracker: ContextVar[FileTracker | None] = ContextVar("enclosing_tracker", default=None)
# The module that holds the hooks of a class whose own module imports torch.
_HOOK_MODULES = {"wandersplat.policies.recurrent.PilotPolicy": "wandersplat.policies.recurrent_checkpoints"}


def get_class_hook(target: str, name: str) -> Any:
    """Return an attribute through which a packaged policy class describes itself, or None if it has none."""
    if not target.startswith(_LIGHT_PACKAGES) and target not in _HOOK_MODULES:
        return None
    try:
        return getattr(resolve_name(_HOOK_MODULES.get(target, target)), name, None)
    except (ImportError, AttributeError, ValueError):
        return None  # Building the policy reports the invalid target.


def get_deployment_keys(target: str) -> frozenset[str]:
    """Return the top-level settings that say where a policy runs. They are no part of its identity."""
    return frozenset({"device", *(get_class_hook(target, "deployment_keys") or ())})


@dataclass(kw_only=True, eq=False)
class PolicyFactory:
    """A picklable description of a policy. Calling it builds the policy.

    Attributes:
        name: The policy's name, which is the stem of its YAML file.
        path: That file, for error messages.
        settings: The arguments of Hydra's `instantiate`, resolved. They may hold credentials.
        written_settings: The same, with interpolations unresolved.
        tag: The user's `policy_tag`.
        worker_count: Number of workers that will build the policy.

    Raises:
        InputError: If the policy's class rejects the settings for this number of workers.
    """

    name: str
    path: Path
    settings: dict[str, Any] = field(repr=False)
    written_settings: dict[str, Any] = field(repr=False)
    tag: str | None = None
    worker_count: int = 1
    _tracker: FileTracker | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self._register_secrets()
        self._get_worker_settings(0)

    @property
    def target(self) -> str:
        """Dotted path of the class or function that builds the policy."""
        return self.settings["_target_"]

    @property
    def is_remote(self) -> bool:
        """Whether the policy is a client of a server."""
        return bool(get_class_hook(self.target, "is_remote"))

    @property
    def max_wait_s(self) -> float:
        """The longest time for which the policy waits for its server, under its own timeouts."""
        get_max_wait_s = get_class_hook(self.target, "get_max_wait_s")
        return get_max_wait_s(self.settings) if get_max_wait_s else 0.0

    def restore_stored_defaults(self, stored: PolicyIdentity) -> "PolicyFactory":
        """Return the factory with which to resume a run. A setting that it predates keeps the earlier behaviour."""
        return replace(
            self,
            settings=restore_legacy_values(self.settings, stored.policy_settings),
            written_settings=restore_legacy_values(self.written_settings, stored.policy_settings),
        )

    def __call__(self, worker_index: int = 0) -> Any:
        """Build the policy, and start to track the files that it accesses.

        A `_target_` may be in a module of the working directory, as under `python -m`.

        Raises:
            InputError: If the target cannot be imported, or raises.
        """
        from hydra.utils import instantiate
        from omegaconf import OmegaConf

        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        settings = map_leaves(self._get_worker_settings(worker_index), _protect_text)
        config = OmegaConf.create(settings, flags={"allow_objects": True})
        # The identity hashes the files that settings name, and a file of credentials must not be hashed.
        named_files = self._list_named_files()
        ignored_paths: list[str | Path] = [*named_files, *self._register_secrets()]
        sources = self._find_sources()
        tracker = _enclosing_tracker.get()
        if tracker is None:
            tracker = FileTracker(sources, map(_normalize_path, ignored_paths))
        else:
            hashed_files = [file for named_path in find_named_paths(self.settings) for file in named_path.hashed_files]
            tracker.add_nested_policy(sources, hashed_files)
        self._tracker = tracker
        tracker.start_tracking()
        context_token = _enclosing_tracker.set(tracker)
        try:
            policy = instantiate(config)
        except POLICY_EXCEPTIONS as error:
            raise self._create_build_error(error) from None
        finally:
            _enclosing_tracker.reset(context_token)
        for file in self._list_named_files() - named_files:
            tracker.record_access("written", file)  # Native code creates files without an audit event.
        return policy

    def start_file_log(self, directory: Path) -> None:
        """Log the files that the built policy has accessed, and those that it accesses later, in `directory`."""
        if self._tracker is not None:
            self._tracker.start_log(directory)

    def stop_file_log(self) -> None:
        """End the log, since the process may go on to use the policy's modules for something else."""
        if self._tracker is not None:
            self._tracker.stop_log()

    def compute_identity(self) -> PolicyIdentity:
        """Return the identity, which holds no credentials. This imports nothing of a user's policy.

        Raises:
            InputError: If a file that belongs to the identity cannot be read.
        """
        self._register_secrets()
        keys = [key for key in self.written_settings if key not in get_deployment_keys(self.target)]
        written_settings = {key: self.written_settings[key] for key in keys}
        calculator = DigestCalculator(written_settings, {key: self.settings[key] for key in keys}, self._find_sources())
        return PolicyIdentity(
            policy=self.name,
            policy_settings=format_public_settings(written_settings),
            policy_files=calculator.compute_policy_files(),
            policy_digests=calculator.compute_policy_digests(),
            policy_tag=self.tag,
        )

    def add_opened_files(self, identity: PolicyIdentity) -> PolicyIdentity:
        """Return `identity` with the files that the built policy has read or written so far. No file is hashed.

        This is for a checkpoint or a handshake, which has no file log.
        """
        accesses = list(self._tracker.accesses) if self._tracker else []
        digests = dict(identity.policy_digests or {})
        digests |= {OPENED_PREFIX + access.path: access.digest for access in accesses if access.kind == "read"}
        digests |= {WRITTEN_PREFIX + access.path: "" for access in accesses if access.kind == "written"}
        return msgspec.structs.replace(identity, policy_digests=digests)

    def find_differences(
        self, stored: PolicyIdentity, file_log_directory: Path | None = None, *, current: PolicyIdentity | None = None
    ) -> list[str]:
        """Describe each way in which this policy differs from the one of a stored run or checkpoint.

        Args:
            stored: The stored identity.
            file_log_directory: The directory that the run's workers passed to `start_file_log`.
            current: The result of `compute_identity`, if the caller has it. Large weights are then hashed once.

        Returns:
            One line for each difference. The run can be resumed if there is none.
        """
        accesses = read_file_log(file_log_directory) if file_log_directory else []
        for key, digest in (stored.policy_digests or {}).items():
            if key.startswith(OPENED_PREFIX):
                accesses.append(FileAccess("read", key.removeprefix(OPENED_PREFIX), digest))
            elif key.startswith(WRITTEN_PREFIX):
                accesses.append(FileAccess("written", key.removeprefix(WRITTEN_PREFIX)))
        anchors = PathAnchors.from_sources(self._find_sources())
        written_paths = {anchors.resolve_path(access.path) for access in accesses if access.kind == "written"}
        written_trees = written_paths.union(*(path.parents for path in written_paths))

        def is_written(stored_path: str) -> bool:
            return anchors.resolve_path(stored_path) in written_trees

        differences = find_identity_differences(stored, current or self.compute_identity(), is_written)
        differences = differences or find_changed_inputs(accesses, anchors, written_paths)
        return [escape_control_characters(difference) for difference in dict.fromkeys(differences)]

    def _find_sources(self) -> PolicySources:
        leaves = iter_leaves(self.settings)
        return find_policy_sources(str(value) for key_path, value in leaves if key_path[-1] == "_target_")

    def _list_named_files(self) -> set[Path]:
        return {file for named_path in find_named_paths(self.settings) for file in named_path.separately_hashed_files}

    def _register_secrets(self) -> set[str]:
        secrets = find_policy_secrets(self.written_settings, self.settings)
        register_secrets(secrets)
        return secrets

    def _get_worker_settings(self, worker_index: int) -> dict[str, Any]:
        configure_worker = get_class_hook(self.target, "configure_worker")
        if configure_worker is None:
            return self.settings
        return configure_worker(dict(self.settings), worker_index, self.worker_count)

    def _create_build_error(self, error: BaseException) -> InputError:
        """Return an error without a chained cause, because Hydra's wrappers may quote credentials."""
        cause = error
        while cause.__cause__ and not isinstance(cause, InputError):
            cause = cause.__cause__  # Hydra adds one wrapper for each level of nesting.
        if hub_advice := explain_hub_denial(error):
            return InputError(f"{self.path}: cannot build the policy. Check the name of its model. {hub_advice}")
        if isinstance(cause, InputError):
            return InputError(redact_text(str(cause)))
        if isinstance(cause, ModuleNotFoundError) and (cause.name or "").partition(".")[0] == _LAB_PACKAGE:
            advice = self._create_porting_advice()
        elif "Error locating target" in str(error):
            advice = "Check _target_, and run the command in the directory that holds its module."
        else:
            advice = "Check its settings."
        return InputError(redact_text(f"{self.path}: cannot build the policy: {describe_exception(cause)}. {advice}"))

    def _create_porting_advice(self) -> str:
        """Return the fix for a policy whose `_target_` or module needs wanderland-lab's package."""
        targets = [str(value) for key_path, value in iter_leaves(self.settings) if key_path[-1] == "_target_"]
        class_names = [target.rpartition(".")[2] for target in targets if target.startswith(f"{_LAB_PACKAGE}.")]
        if not class_names:
            return f"In its module, replace {_LAB_PACKAGE} in the imports with wandersplat.policies.base."
        for path in sorted(PACKAGED_CONFIG_DIRECTORY.glob("policy/*.yaml")):
            if any(f".{name}\n" in path.read_text(encoding="utf-8") for name in class_names):
                return f"Wandersplat has its own version of this policy: remove this file, and use policy={path.stem}."
        return (
            f"Wandersplat does not include {_LAB_PACKAGE}. Copy the module of {class_names[0]} to the working "
            "directory, import Action, Policy and PolicyCapabilities from wandersplat.policies.base in it, and set "
            f"_target_ to MODULE.{class_names[0]}."
        )


class _ResolvedText(str):
    """A string that OmegaConf does not take for an interpolation.

    Escaping is not enough: `instantiate` resolves a value two or three times, depending on how it is nested.
    """

    def __contains__(self, text: object) -> bool:
        return text != "${" and super().__contains__(text)  # type: ignore[operator]


def _protect_text(_path: KeyPath, value: Any) -> Any:
    return _ResolvedText(value) if has_interpolation(value) else value


def _normalize_path(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (they never raise)
