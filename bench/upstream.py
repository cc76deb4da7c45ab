"""What the gateway adds to a call to an upstream that answers at once, beside calling that upstream directly.

    python bench/upstream.py

Takes a quarter of a minute, on an otherwise idle machine. Exits with 1 if the target is missed.
"""

import asyncio
import json
import statistics
import sys
import time

import aiohttp
from aiohttp import web
from instant_worker import ORDER
from orders import WORKLOADS
from serving import MORTISE, print_conditions, print_table, started

TARGET_MILLISECONDS = 5
CHAT = "/v1/chat/completions"
REPLY = {
    "choices": [{"index": 0, "message": {"role": "assistant", "content": json.dumps(ORDER)}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 400, "completion_tokens": 50},
}


async def answer(request: web.Request) -> web.Response:
    await request.read()
    return web.json_response(REPLY)


async def milliseconds(http: aiohttp.ClientSession, url: str, body: dict) -> float:
    began = time.perf_counter()
    async with http.post(url + CHAT, json=body, raise_for_status=True) as response:
        assert json.loads((await response.json())["choices"][0]["message"]["content"]) == ORDER
    return 1000 * (time.perf_counter() - began)


async def main() -> bool:
    print_conditions("A JSON schema, validated")
    app = web.Application()
    app.router.add_post(CHAT, answer)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}"
    command = [*MORTISE, "m", "--upstream", upstream, "--provider", "openai"]
    async with started("the gateway", command) as gateway, aiohttp.ClientSession() as http:
        bodies = map(WORKLOADS["schema"].request, range(1100))
        pairs = [[await milliseconds(http, url, body) for url in (gateway.url, upstream)] for body in bodies]
    await runner.cleanup()
    through, direct = (statistics.quantiles(side, n=100) for side in zip(*pairs[100:], strict=True))
    rows = []
    for name, at in (("Median", 49), ("p99", 98)):
        rows.append([name, *(f"{ms:.2f} ms" for ms in (through[at], direct[at], through[at] - direct[at]))])
    print_table(["", "Through the gateway", "Direct", "Added"], rows)
    return through[49] - direct[49] < TARGET_MILLISECONDS


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
