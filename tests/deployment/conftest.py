import shutil

import pytest

from tests.deployment.cluster import Cluster
from tests.servers import S3, Redis


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="module")
def redis(require):
    require(shutil.which("redis-server"), "Redis")
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, redis, s3, root):
    with Cluster(tmp_path_factory.mktemp("cluster"), postgres, redis, s3, shard_size=10) as cluster:
        cluster.start_api()
        cluster.dataset = cluster.client.upload(root).id
        yield cluster
