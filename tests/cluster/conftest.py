import pytest

from tests.ray_cluster import ray_cluster


@pytest.fixture(scope="session")
def ray_address():
    """Of a cluster with room for two workers of one CPU each."""
    with ray_cluster() as address:
        yield address
