import pytest

from tests import forms as saved


@pytest.fixture(scope="session")
def forms():
    """A folder with one cluster in every form."""
    return saved.path()


@pytest.fixture
def items():
    """That cluster's manifests."""
    return saved.items()
