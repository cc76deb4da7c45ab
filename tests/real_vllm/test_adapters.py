"""LoRA on a real vLLM, against peft.

VLLM=/path/to/vllm pytest tests/real_vllm/test_adapters.py
"""

import asyncio
import os

import httpx
import pytest

from e2e.real_vllm import started
from mortise_common.api.spec import ModelDeploymentSpec
from tests.gateway.in_process import gateway_client
from tests.gateway.served.test_platform import Cluster
from tests.support.adapters import greedy_text, save_adapter
from tests.support.processes import MODEL, grpc_service

pytestmark = pytest.mark.timeout(1800)

PROMPT, TOKENS = "The capital of France is", 12
SPEC = {
    "model": MODEL,
    "engine": "vllm",
    "dtype": "bfloat16",
    "contextLength": 512,
    "maxBatchSize": 4,
    "vllm": {"args": ["--enforce-eager"]},
}


async def test_an_adapter_comes_and_goes_under_load_and_writes_what_peft_does(tmp_path):
    async def complete(model):
        body = {"model": model, "prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0}
        return (
            (await http.post("/v1/completions", json=body, timeout=900)).raise_for_status().json()["choices"][0]["text"]
        )

    async def keep_asking():
        while not done.is_set():
            replies.append(await complete("smol"))

    async def in_vllm():
        async with httpx.AsyncClient(trust_env=False) as direct:
            return len((await direct.get(f"{url}/v1/models")).json()["data"]) - 1

    expected = greedy_text(save_adapter(MODEL, tmp_path / "tuned", spread=0.1), MODEL, PROMPT, TOKENS)
    replies, done = [], asyncio.Event()
    with (
        started(os.environ.get("VLLM", "vllm"), ModelDeploymentSpec.model_validate(SPEC | {"adapters": []})) as url,
        grpc_service("sidecar", "--model", MODEL, "--vllm-url", url) as sidecar,
    ):
        cluster = Cluster(sidecar.address)
        async with gateway_client(tmp_path, max_in_flight=8, discovery=cluster) as http:
            bare = await complete("smol")
            load = asyncio.create_task(keep_asking())

            cluster.set(smol={"adapters": [{"name": "tuned", "source": str(tmp_path / "tuned")}]})

            assert await complete("tuned") == expected != bare
            assert await in_vllm() == 1
            cluster.set(smol={"adapters": []})
            async with asyncio.timeout(120):
                while await in_vllm():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            done.set()
            await load

    assert set(replies) == {bare}
