import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadScopeScheduling

from tests.support.processes import redis_server

# Triton decides as it is imported, which transformers does long before the tests of the kernels.
os.environ["TRITON_INTERPRET"] = "1"

# A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class ByFolder(LoadScopeScheduling):
    """A folder's tests stay in one process, so the servers that they share start once."""

    def _split_scope(self, nodeid):
        return nodeid.partition("::")[0].rpartition("/")[0]


def pytest_xdist_make_scheduler(config, log):
    return ByFolder(config, log)


@pytest.fixture
def redis_url():
    with redis_server() as server:
        yield server.url
