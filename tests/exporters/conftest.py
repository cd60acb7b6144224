import pytest
from exporters.export_fixtures import write_room


@pytest.fixture(scope="session")
def room(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("scenes"))
