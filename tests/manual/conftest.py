from end_to_end.conftest import _gn_data, background, data_directory, gn_data, wandersplat  # noqa: F401
from end_to_end.test_download import hub  # noqa: F401
