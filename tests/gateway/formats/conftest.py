import pytest

from mortise_gateway.background import Background
from mortise_gateway.grammars import Grammars
from tests.support.processes import grpc_service


@pytest.fixture(scope="package")
def compiler():
    with grpc_service("compiler") as process:
        yield process.address


@pytest.fixture
async def grammars(compiler):
    background = Background()
    grammars = Grammars(compiler, background)
    yield grammars
    await background.close()
    await grammars.close()
