import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import redis_server

# Triton decides as it is imported, which transformers does long before the tests of the kernels.
os.environ["TRITON_INTERPRET"] = "1"

# A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def redis_url():
    with redis_server() as server:
        yield server.url
