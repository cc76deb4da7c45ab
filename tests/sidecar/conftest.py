import os
from types import SimpleNamespace

import pytest

from mortise_model.files import ModelFiles
from mortise_model.tokens import read_tokens
from tests.sidecar.fake_vllm import FakeVllm
from tests.sidecar.support import sidecar_of
from tests.support.processes import MODEL


@pytest.fixture(scope="package")
def local():
    tokens, vocabulary = read_tokens(ModelFiles(MODEL))
    return SimpleNamespace(tokens=tokens, vocabulary=vocabulary)


@pytest.fixture(scope="package")
def fake_server(local):
    with FakeVllm(local.tokens.definition).serving() as server:
        yield server


@pytest.fixture
def fake(fake_server):
    fake_server.reset()
    yield fake_server
    fake_server.reset()


@pytest.fixture(scope="package")
def sidecar(local, fake_server):
    """e2e/real_vllm.py sets the variable, and runs the tests that do not ask for `fake`."""
    with sidecar_of(os.environ.get("MORTISE_VLLM_URL") or fake_server.url, local.vocabulary) as running:
        yield running
        assert "Traceback" not in running.process.output, running.process.output
