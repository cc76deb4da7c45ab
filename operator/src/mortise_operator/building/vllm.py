"""How vLLM is run in a worker pod, beside our sidecar."""

import re

from mortise_common.api.sizes import parse_size
from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.api.vllm import Vllm
from mortise_operator.building import weights

PORT = 8000
URL = f"http://127.0.0.1:{PORT}"

# Its processes share tensors through /dev/shm, which otherwise has 64 MiB. What is used counts as the pod's memory.
SHARED_MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "shm", "mountPath": "/dev/shm"}

# On several nodes its processes must reach each other.
POD_ADDRESS = {"name": "VLLM_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}

_LEADER_PORT = 29501
# Its defaults are one adapter in a batch, and a rank of 16.
_FOR_ADAPTERS = ("--enable-lora", "--max-loras", "4", "--max-lora-rank", "64")
_MISTRAL_MODEL = re.compile(r"(mis|mix|minis|devs|magis|codes|pix)tral", re.IGNORECASE)
_FORMAT_FLAG = re.compile(r"--(config[-_]format|load[-_]format|tokenizer[-_]mode)($|=)")
# The first opens the route that takes token ids with images. The second allows only a domain that cannot exist.
_FOR_IMAGES = ("--enable-scale-out", "--allowed-media-domains", "none.invalid")
_FIRST_FOR_IMAGES = (0, 32)


def arguments(spec: ModelDeploymentSpec, image: str, port: int = PORT) -> list[str]:
    """Returns the arguments of `vllm serve`. Of a flag that comes twice, vLLM takes the last."""
    settings = spec.vllm or Vllm()
    # Mistral publishes a model in two formats. vLLM prefers Mistral's own, which may refuse the tokenizer mode below.
    mistral = _MISTRAL_MODEL.search(spec.model) and not any(map(_FORMAT_FLAG.match, settings.args))
    flags = {
        "host": "127.0.0.1",
        "port": port,
        "structured-outputs-config": '{"backend": "guidance"}',
        # The sidecar's token ids are tokenizer.json's. For a Mistral model vLLM would read another file.
        "tokenizer-mode": "hf",
        "config-format": "hf" if mistral else None,
        "load-format": "hf" if mistral else None,
        "revision": spec.revision,
        "tokenizer-revision": spec.revision,
        "dtype": spec.dtype,
        "scheduling-policy": "priority",
        "max-model-len": spec.context_length,
        "max-num-seqs": spec.max_batch_size,
        "max-num-batched-tokens": spec.max_batch_tokens,
        "kv-cache-memory-bytes": _bytes(spec.kv_cache_size) if spec.kv_cache_size else None,
        "tensor-parallel-size": settings.tensor_parallel_size,
        "pipeline-parallel-size": settings.pipeline_parallel_size,
        "quantization": settings.quantization,
    }
    words = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
    words += _FOR_IMAGES if _takes_images(image) else ()
    words += () if spec.adapters is None else _FOR_ADAPTERS
    return [weights.location(spec), *words, "--disable-uvicorn-access-log", *settings.args]


def group_arguments(nodes: int) -> list[str]:
    """Returns the arguments of vLLM's multi-node mode. LeaderWorkerSet gives each pod the variables."""
    return [
        *("--distributed-executor-backend", "mp", "--nnodes", str(nodes), "--node-rank", "$(LWS_WORKER_INDEX)"),
        *("--master-addr", "$(LWS_LEADER_ADDRESS)", "--master-port", str(_LEADER_PORT)),
    ]


def environment(spec: ModelDeploymentSpec) -> dict[str, str]:
    values = {
        # The image expects to run as root. Compiled kernels go under HOME, and torch asks for the user's name.
        "HOME": weights.CACHE,
        "USER": "mortise",
        # Its processes talk to each other without a key.
        "VLLM_HOST_IP": "127.0.0.1" if spec.nodes == 1 else None,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": None if spec.adapters is None else "1",
        "OMP_NUM_THREADS": spec.threads,
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def health_check(port: int = PORT) -> list[str]:
    """Returns a command to probe with, as the kubelet's HTTP probe cannot reach the pod's loopback address."""
    script = (
        f"import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/health'); "
        "sys.exit(c.getresponse().status != 200)"
    )
    return ["python3", "-I", "-S", "-c", script]


def await_leader() -> list[str]:
    """Returns a command that ends once the leader listens. A follower that gave up would restart the whole group."""
    script = f"""import os, socket, time
while True:
    try:
        socket.create_connection((os.environ["LWS_LEADER_ADDRESS"], {_LEADER_PORT}), 5).close()
        break
    except OSError:
        time.sleep(2)
"""
    return ["python3", "-I", "-S", "-c", script]


def _takes_images(image: str) -> bool:
    """Whether the image's tag shows a version that has the flags for images. An older vLLM would not start."""
    version = re.search(r":v?(\d+)\.(\d+)[^/]*$", image)
    return version is not None and (int(version[1]), int(version[2])) >= _FIRST_FOR_IMAGES


def _bytes(size: int | str) -> int | str:
    try:
        return parse_size(size)
    except ValueError:
        return f"{size} bytes"  # less than one, such as `4m`: vLLM refuses this, and the status shows why
