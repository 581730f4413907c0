import pytest

from tests.support.clients import Relay, async_clients
from warlockd import Client


@pytest.fixture(params=["Client", "AsyncClient"])
def new_client(request):
    if request.param == "Client":
        yield Client
    else:
        with async_clients() as make:
            yield make


@pytest.fixture
def client(new_client, shared):
    client = new_client(shared.socket)
    yield client
    client.close()


@pytest.fixture
def relay(shared, tmp_path_factory):
    relay = Relay(tmp_path_factory.mktemp("relay") / "sock", shared.socket)
    yield relay
    relay.close()


@pytest.fixture
def tag(request):
    """One that no other test uses."""
    return request.node.name
