import pytest

from tests.servers import redis_server, use_redis
from tests.stores.builders import make_shop


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path / "shop")


@pytest.fixture(params=["sqlite", "redis"])
def any_shop(request, shop, tmp_path):
    """On each online store in turn."""
    if request.param == "sqlite":
        yield shop
        return
    with redis_server(tmp_path) as port:
        use_redis(shop.workspace.feature_repo, port)
        yield shop
