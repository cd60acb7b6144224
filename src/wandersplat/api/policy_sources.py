"""The three ways to give an evaluation its policy: a config, an object and a factory function."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from wandersplat.configs.identity_comparison import find_identity_differences, find_metadata_differences
from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.runs.header import PolicyIdentity, PolicyMetadata, RunHeader
from wandersplat.runs.run_directory import RunDirectory

FILE_LOG_DIRECTORY_NAME = "policy_files"
ANONYMOUS_MARKER_NAME = ".anonymous"


class PolicySource:
    """Base class. It is the `PolicyBuilder` of a job and the `PolicyComparator` of a coordinator.

    Attributes:
        name: The policy's name in results.
        identity: What determines the policy before it is built.
        settings: Its resolved config.
        is_remote: Whether it is the client of a server.
        max_wait_s: The longest time for which it waits under a timeout of its own.
    """

    name: str
    identity: PolicyIdentity
    settings: Mapping[str, Any] = {}
    is_remote = False
    max_wait_s = 0.0

    def attach_directory(self, directory: RunDirectory) -> None:
        """Select the run directory, and set `identity`. It is called before any other method."""
        raise NotImplementedError

    def build_policy(self, worker_index: int) -> Any:
        """Return the policy of a worker."""
        raise NotImplementedError

    def on_run_start(self) -> None:
        """Called in the worker when it receives work."""

    def release_policy(self, policy: Any) -> None:
        """Close a policy that `build_policy` returned."""
        if hasattr(policy, "close"):
            policy.close()

    def compare_identity(self, stored: PolicyIdentity) -> list[str]:
        """Describe how the policy differs from that of a stored run."""
        return find_identity_differences(stored, self.identity)

    def compare_metadata(self, stored: PolicyMetadata, current: PolicyMetadata) -> list[str]:
        """Describe how the built policy's own `identity` differs from that of a stored run."""
        return find_metadata_differences(stored.policy_identity, current.policy_identity)

    def find_changes(self) -> list[str]:
        """Describe how the policy's source code and input files have changed since `attach_directory`."""
        return []


class ConfiguredPolicy(PolicySource):
    """A policy that a YAML file describes. Its config, source code and input files identify it."""

    def __init__(self, factory: PolicyFactory) -> None:
        self.name = factory.name
        self.is_remote = factory.is_remote
        self.max_wait_s = factory.max_wait_s
        self._factory = factory
        self._is_logging_files = False

    def attach_directory(self, directory: RunDirectory) -> None:
        stored_header = directory.read_header()
        if isinstance(stored_header, RunHeader):
            self._factory = self._factory.restore_stored_defaults(stored_header.identity)
        self.identity = self._factory.compute_identity()
        self.settings = self._factory.settings
        self._file_log_directory = directory.path / FILE_LOG_DIRECTORY_NAME

    def build_policy(self, worker_index: int) -> Any:
        return self._factory(worker_index)

    def on_run_start(self) -> None:
        if not self._is_logging_files:
            self._is_logging_files = True
            self._factory.start_file_log(self._file_log_directory)

    def release_policy(self, policy: Any) -> None:
        super().release_policy(policy)
        self._factory.stop_file_log()

    def compare_identity(self, stored: PolicyIdentity) -> list[str]:
        return self._factory.find_differences(stored, self._file_log_directory, current=self.identity)

    def find_changes(self) -> list[str]:
        return self._factory.find_differences(self.identity, self._file_log_directory)


class PolicyFunction(PolicySource):
    """A class or function that returns a policy. Only the policy's `identity` and `tag` tell its versions apart."""

    def __init__(self, function: Callable[[], Any], tag: str | None, *, name: str | None = None) -> None:
        self.name = name or str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
        self.identity = PolicyIdentity(policy=self.name, policy_settings={}, policy_files={}, policy_tag=tag)
        self._function = function

    def attach_directory(self, directory: RunDirectory) -> None:
        self._is_resumed = directory.read_header() is not None
        self._marker_path = directory.path / ANONYMOUS_MARKER_NAME
        self._owns_directory = False

    def build_policy(self, worker_index: int) -> Any:
        return self._function()

    def compare_metadata(self, stored: PolicyMetadata, current: PolicyMetadata) -> list[str]:
        if current.policy_identity is None and self.identity.policy_tag is None and not self._claim_directory():
            return ["the policy has no `identity` and no policy_tag, so it cannot be verified to be the stored one"]
        return super().compare_metadata(stored, current)

    def _claim_directory(self) -> bool:
        """Return whether this call started the run. Of concurrent calls, only the one that creates the marker did."""
        if not (self._is_resumed or self._owns_directory):
            with suppress(FileExistsError):
                self._marker_path.touch(exist_ok=False)
                self._owns_directory = True
        return self._owns_directory


class PolicyObject(PolicyFunction):
    """A policy that the caller has built, and still owns."""

    def __init__(self, policy: Any, tag: str | None) -> None:
        super().__init__(lambda: policy, tag, name=type(policy).__name__)

    def release_policy(self, policy: Any) -> None:
        pass
