import pytest

from tests.cluster.nodes import Cluster
from tests.support.gateway import Gateway


@pytest.fixture
async def cluster(tmp_path, postgres_url):
    async with Gateway(tmp_path, postgres_url) as gateway:
        nodes = Cluster(gateway)
        yield nodes
        await nodes.close()
