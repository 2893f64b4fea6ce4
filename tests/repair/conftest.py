import pytest


@pytest.fixture(autouse=True)
def _own_folders():
    """The library reads no file and no variable, so its tests need no folders of their own."""
