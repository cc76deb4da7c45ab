import pytest

from tests.faults.stack import Stack
from tests.faults.tiny import save_tiny_llama
from tests.faults.traffic import Client


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory, tiny_llama):
    # The cache is small enough for pages to be evicted all the time.
    flags = ["--model", tiny_llama, "--kv-cache-size", "1Mi", "--context-length", 2048, "--max-batch-size", 8]
    with Stack(tmp_path_factory.mktemp("stack"), *flags) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    shared_stack.mend()
    yield shared_stack
    for service in (shared_stack.gateway, shared_stack.compiler):
        assert "Traceback" not in service.process.output, service.process.output


@pytest.fixture
def client(stack):
    with Client(stack.gateway.url) as client:
        yield client
