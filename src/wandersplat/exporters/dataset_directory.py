"""The output directory of a dataset exporter, in which no file of another tool or of the user is ever replaced."""

import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.owned_files import owned_path, record_ownership, validate_replaceable
from wandersplat.utils.storage import read_json_file, write_text_atomically

SOURCE_FILE_NAME = "source.json"
LEDGER_DIRECTORY_NAME = ".written"
_ADVICE = "Write the dataset to a new or empty directory."


class DatasetDirectory:
    """A directory that belongs to one run.

    A directory outside the run directory names its run in `source.json`. The digest of each written file is kept in
    a ledger inside the directory, so that the ledger moves with the dataset.

    Args:
        path: The dataset directory.
        run_path: The directory of the run that writes it.
        is_default: Whether `path` is the exporter's default location in the run directory.
    """

    def __init__(self, path: Path, run_path: Path, *, is_default: bool) -> None:
        self.path = path
        self._run_path = run_path.resolve()
        self._is_default = is_default

    def validate_owner(self) -> None:
        """Check that the directory is new, empty or already this run's.

        Raises:
            InputError: If it holds the files of another run or tool.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"The dataset path {self.path} is not a directory. {_ADVICE}")
        if self._is_default:
            return
        source = read_json_file(self.path / SOURCE_FILE_NAME)
        if source is not None and source != self._get_source():
            raise InputError(f"{self.path / SOURCE_FILE_NAME} names another run than {self._run_path}. {_ADVICE}")
        if source is not None or self.path.resolve() == self._run_path:
            return
        for entry in sorted(self.path.glob("[!.]*")):
            if not self._run_path.is_relative_to(entry.resolve()):
                raise InputError(f"{self.path} holds {entry.name}, which this run did not write. {_ADVICE}")

    def claim_ownership(self) -> None:
        """Mark the directory as this run's. Of several concurrent runs, all but one raise `InputError`."""
        if not self._is_default:
            text = json.dumps(self._get_source(), indent=2)
            write_text_atomically(self.path / SOURCE_FILE_NAME, text, keep_existing=True)
            self.validate_owner()

    def predates_ledger(self) -> bool:
        """Return whether the run was started by version 0.2.0, which kept no ledger."""
        header = RunDirectory(self._run_path).read_header()
        return header is not None and header.simulation is None

    def validate_unfinished_episodes(self, parent: Path, patterns: Sequence[str]) -> None:
        """Check the files that the run could still replace: those of episodes for which it has no record.

        Args:
            parent: Holds one directory for each episode, named by its session id.
            patterns: Glob patterns of the exporter's files, relative to an episode's directory.

        Raises:
            InputError: If this dataset did not write the current content of such a file.
        """
        run_directory = RunDirectory(self._run_path)
        summaries = run_directory.read_summaries(run_directory.read_manifest(), verify_records=True)
        finished_names = {
            encode_file_name(summary.session_id) for summary in summaries if isinstance(summary, ScoredEpisode)
        }
        directories = [directory for directory in parent.glob("[!.]*/") if directory.name not in finished_names]
        paths = [path for directory in directories for pattern in patterns for path in directory.glob(pattern)]
        if self.predates_ledger():
            for path in paths:  # They are the partial output of an interrupted episode.
                self.register_content(path, path)
        self.validate_files(paths)

    def validate_files(self, paths: Iterable[Path]) -> None:
        """Check that each existing file may be replaced.

        Raises:
            InputError: If this dataset did not write a file's current content.
        """
        for path in paths:
            validate_replaceable(path, self._get_ledger_directory(path))

    def register_content(self, path: Path, content_path: Path) -> None:
        """Allow `path` to be replaced while it has the same content as `content_path`."""
        record_ownership(content_path, self._get_ledger_directory(path))

    def create_file(self, path: Path) -> AbstractContextManager[Path]:
        """Return a context that yields a temporary path, which then atomically replaces `path`.

        Raises:
            InputError: If `path` holds content that this dataset did not write.
        """
        return owned_path(path, self._get_ledger_directory(path))

    def link_file(self, path: Path, source_path: Path) -> None:
        """Make `path` a hard link to `source_path`, through `create_file`."""
        # Renaming a hard link onto the same file does nothing, and would leave the temporary link behind.
        if not (path.exists() and path.samefile(source_path)):
            with self.create_file(path) as temporary_path:
                temporary_path.hardlink_to(source_path)

    def write_text(self, path: Path, text: str) -> None:
        """Write UTF-8 text through `create_file`."""
        with self.create_file(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def _get_source(self) -> dict[str, str]:
        return {"run": str(self._run_path)}

    def _get_ledger_directory(self, path: Path) -> Path:
        # One ledger for each episode or chunk bounds the number of entries in a directory.
        return self.path.joinpath(LEDGER_DIRECTORY_NAME, *path.parent.relative_to(self.path).parts[:2])
