import pytest

from tests.support.processes import MODEL
from tests.support.server import serving


@pytest.fixture(scope="package")
def server():
    """`mortise serve` with the 135M model, which understands little: a hard test of the promise."""
    with serving(MODEL) as running:
        yield running
        assert "Traceback" not in running.output, running.output
