import pytest

from tests.kafka_mock import cluster


@pytest.fixture(scope="package")
def brokers():
    with cluster() as addresses:
        yield addresses
