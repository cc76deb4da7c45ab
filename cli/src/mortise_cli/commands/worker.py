"""`mortise worker`, and the model flags that `mortise serve` passes on to it."""

from functools import partial
from typing import Any

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.api.sizes import parse_size

_POSITIVE = click.IntRange(min=1)

model_flags = flags.together(
    flags.revision,
    flag(
        "--dtype",
        type=click.Choice(["auto", "float32", "bfloat16", "float16"]),
        default="auto",
        help="The number type. `auto` is the fastest that the device has.",
    ),
    flag(
        "--quantization",
        type=click.Choice(["int8", "int4"]),
        help="Rounds the weights to integers as they are loaded, for speed and memory. Only on a CPU.",
    ),
    flag("--device", help="A torch device, such as cpu or cuda:1. By default the GPU, if there is one."),
    flag(
        "--runner",
        type=click.Choice(["auto", "native", "cuda", "reference"]),
        default="auto",
        help="What runs the model. `auto` is `native` on a CPU and `cuda` on a GPU, where they can be used.",
    ),
    flag(
        "--instruction-set",
        type=click.Choice(["avx512_bf16", "avx512_vnni", "avx512", "avx2", "portable"]),
        help="For the native runner. By default the fastest that the processor has.",
    ),
    flag("--context-length", type=_POSITIVE, help="Most tokens of a prompt and its reply. By default the model's."),
    flag("--max-batch-size", type=_POSITIVE, help="Most requests in a step. By default 64, or 256 on a GPU."),
    flag("--max-batch-tokens", type=_POSITIVE, help="Most tokens in a step. By default 256, or 2048 on a GPU."),
    flag(
        "--draft-tokens",
        type=click.IntRange(min=0),
        help="A step with fewer requests than this is filled up with guessed tokens. By default 8.",
    ),
    flag(
        "--kv-cache-size",
        type=parse_size,
        metavar="SIZE",
        help="Such as 512Mi or 2Gi. By default it suits the model and the free memory.",
    ),
    flag("--threads", type=_POSITIVE, help="By default one for each core, within the container's CPU limit."),
)


@click.command()
@flag("--model", required=True, help="A hub id, an s3:// URL or a folder.")
@flags.model_name
@flags.fingerprint
@model_flags
@flags.listen(default="127.0.0.1:50051")
@flags.redis_url
@flag("--compiler-address", help="The grammar compiler, to pull FSM indices from when there is no Redis.")
@flags.drain_seconds
@flags.process
def worker(
    name: str,
    fingerprint: str,
    listen: str,
    redis_url: str | None,
    compiler_address: str | None,
    drain_seconds: float,
    process: flags.Process,
    **model: Any,
) -> None:
    """Run a model, and generate tokens for gateways over gRPC."""
    process.start("worker", name)
    # Also around the run, as torch is imported only once the service is listening.
    with needs_extra("worker"):
        from mortise_worker.service import serve
        from mortise_worker.settings import ModelSettings

        service = partial(
            serve,
            settings=ModelSettings(**model),
            listen=listen,
            redis_url=redis_url,
            compiler_address=compiler_address,
            drain_seconds=drain_seconds,
            fingerprint=fingerprint,
        )
        process.run("worker", service, listen, name)
