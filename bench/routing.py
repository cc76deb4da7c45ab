"""The share of prompt tokens that come from the KV cache, with eight long prefixes on two workers.

    python bench/routing.py

The gateway's routing by prefix stands beside random routing, for which each worker has a gateway of its own and the
client draws one. Each worker's cache has room for about five of the prefixes. This counts tokens, so the machine need
not be idle. Takes about two minutes.
"""

import argparse
import asyncio
import random
import sys
import tempfile
from contextlib import AsyncExitStack

from orders import MODEL
from serving import Server, background, print_table, started

MORTISE = [sys.executable, "-m", "mortise_cli"]
PREFIXES = 8
WORDS = "tenon chisel plane oak ash grain joint dowel glue clamp saw bench mallet gauge square rebate".split()  # noqa: SIM905


def requests(count: int, words: int, seed: int) -> list[dict]:
    draw = random.Random(seed)
    prefixes = [" ".join(draw.choices(WORDS, k=words)) for _ in range(PREFIXES)]
    conversations = (
        [{"role": "system", "content": draw.choice(prefixes)}, {"role": "user", "content": f"Question {number}?"}]
        for number in range(count)
    )
    return [{"messages": messages, "max_tokens": 4} for messages in conversations]


async def cached_share(gateways: list[Server], bodies: list[dict], concurrency: int) -> str:
    draw, pending = random.Random(0), iter(bodies)

    async def client():
        return [(await draw.choice(gateways).run(1, [body])).replies[0] for body in pending]

    replies = [reply for share in await asyncio.gather(*(client() for _ in range(concurrency))) for reply in share]
    return f"{sum(reply.cached_tokens for reply in replies) / sum(reply.prompt_tokens for reply in replies):.0%}"


async def main(options: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        addresses = [f"unix:{folder}/{number}" for number in range(2)]
        sizes = ["--kv-cache-size", options.kv_cache_size, "--context-length", 1024, "--threads", 1]
        for address in addresses:
            await stack.enter_async_context(
                background([*MORTISE, "worker", "--model", MODEL, "--listen", address, *sizes])
            )

        async def gateway(*workers: str) -> Server:
            flags = [word for address in workers for word in ("--worker", address)]
            return await stack.enter_async_context(started("a gateway", [*MORTISE, "gateway", *flags]))

        singles = [await gateway(address) for address in addresses]
        routings = {"By prefix": [await gateway(*addresses)], "Random": singles}
        rows = []
        for name, gateways in routings.items():
            rows.append([name])
            for concurrency in options.concurrency:
                # New prefixes each time, so that every run starts cold.
                bodies = requests(options.requests, options.words, seed=1000 * len(rows) + concurrency)
                rows[-1].append(await cached_share(gateways, bodies, concurrency))
    print_table(["Routing", *(f"Cached, at concurrency {each}" for each in options.concurrency)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=64)
    parser.add_argument("--words", type=int, default=200, help="in each prefix")
    parser.add_argument("--kv-cache-size", default="16Mi")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 4])
    asyncio.run(main(parser.parse_args()))
