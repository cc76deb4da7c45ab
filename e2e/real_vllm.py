"""Runs the sidecar's tests and the request cases through a real vLLM, started with the operator's own arguments.

    python -m e2e.real_vllm [--vllm PROGRAM | --url URL] [ARGUMENTS FOR PYTEST]

It needs no cluster, and is not part of `make e2e`. A CPU build will do.
"""

import argparse
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_operator.building import vllm
from tests.support.processes import MODEL, Process, free_port

# The operator chooses flags by the version in this.
IMAGE = "vllm-openai:v0.32.0"
SPEC = ModelDeploymentSpec.model_validate(
    {
        "model": MODEL,
        "engine": "vllm",
        "dtype": "bfloat16",
        "contextLength": 4096,
        "maxBatchSize": 16,
        "vllm": {"args": ["--enforce-eager"]},
    }
)
# Even when eager, vLLM compiles parts of its sampler on first use, which on a small machine outlasts its watchdog.
VARIABLES = {"TORCH_COMPILE_DISABLE": "1"}
TESTS = ["tests/sidecar/test_replies.py", "tests/system/test_recorded.py::test_case"]


@contextmanager
def started(program, spec=SPEC):
    port = free_port()
    variables = VARIABLES | {name: value for name, value in vllm.environment(spec).items() if name.startswith("VLLM_")}
    print("Starting vLLM, which takes minutes on a small machine.", flush=True)
    with Process(program, "serve", *vllm.arguments(spec, IMAGE, port), env=variables) as server:
        server.wait_until(lambda: "startup complete" in server.output, seconds=1800)
        server.wait_until(lambda: subprocess.run(vllm.health_check(port), capture_output=True).returncode == 0)
        yield f"http://127.0.0.1:{port}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vllm", default="vllm", help="the program, from an environment of its own")
    parser.add_argument("--url", help=f"or a vLLM that already serves {MODEL}, with a context of 4096")
    options, for_pytest = parser.parse_known_args()
    with nullcontext(options.url) if options.url else started(options.vllm) as url:
        # With this variable, the `mortise serve` and `mortise sidecar` that the tests start use that server.
        command = [sys.executable, "-m", "pytest", "--timeout=1800", *TESTS, *for_pytest]
        return subprocess.call(command, env=os.environ | {"MORTISE_VLLM_URL": url})


if __name__ == "__main__":
    sys.exit(main())
