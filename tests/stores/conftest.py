import pytest

from tests.stores.builders import make_shop


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop")
