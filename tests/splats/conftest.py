import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes bytes to a temporary file, whose default name reveals no format, and returns its path."""

    def write_bytes(content, name="scene.bin"):
        path = tmp_path / name
        path.write_bytes(content)
        return path

    return write_bytes
