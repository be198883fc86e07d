import pytest

from tests.transfer.installation import Installation


@pytest.fixture
def here(tmp_path):
    return Installation(tmp_path / "here")


@pytest.fixture
def there(tmp_path):
    return Installation(tmp_path / "there")
