import pytest

from tests.transfer.installation import Installation


@pytest.fixture
def here(tmp_path, store_url):
    """On the database that --store names."""
    return Installation(tmp_path / "here", store_url)


@pytest.fixture
def there(tmp_path):
    """Always on SQLite."""
    return Installation(tmp_path / "there")
