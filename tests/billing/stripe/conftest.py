import pytest

from tests.support.shop import open_shop


@pytest.fixture
def shop(sqlite_path, clock):
    with open_shop(sqlite_path, clock) as opened:
        yield opened


@pytest.fixture
def any_shop(db, clock):
    """On each database."""
    with open_shop(db, clock) as opened:
        yield opened
