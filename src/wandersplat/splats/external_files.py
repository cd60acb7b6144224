"""Access to the files that a scene file references, which must be under its directory."""

from pathlib import Path, PurePosixPath

from wandersplat.utils.file_formats import FormatError, map_file


def validate_external_name(name: str) -> None:
    """Raise `FormatError` unless `name` is a relative POSIX path without a parent component."""
    if ".." in PurePosixPath(name).parts or name.startswith("/") or any(character in name for character in "\\:\0"):
        raise FormatError(
            f"references {name[:100]}, which is outside its directory. Move that file there, and use a relative path."
        )


class ExternalFiles:
    """Reads files under `directory`.

    Attributes:
        directory: The directory of the scene file.
        accessed_names: The relative paths of the files that were read, in order.
        size_bytes: Their total size.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.accessed_names: list[str] = []
        self.size_bytes = 0

    def get_member_view(self, name: str) -> memoryview:
        """Memory-map a file. The method has the name of its counterpart in `ZipArchive`.

        Raises:
            FormatError: If it is outside the directory, missing or unreadable.
        """
        validate_external_name(name)
        try:
            data = map_file(self.directory.absolute() / name, if_missing="Keep it beside the scene file.")
        except FormatError as error:
            raise FormatError(f"references {name[:100]}: {error}") from None
        self.accessed_names.append(name)
        self.size_bytes += len(data)
        return data
