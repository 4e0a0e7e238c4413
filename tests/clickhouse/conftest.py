import pytest

from clickhouse_server import Relay, new_database


@pytest.fixture
def url():
    with new_database() as url:
        yield url


@pytest.fixture
def relay(url):
    with Relay(url) as relay:
        yield relay
