"""`mortise sidecar`: the worker's gRPC calls in front of vLLM."""

import os
import re
from functools import partial
from typing import Any

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra


def checked_url(_context: click.Context, _parameter: click.Parameter, url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise click.BadParameter("give a URL such as http://127.0.0.1:8001, with no user, password or query.")
    return url


@click.command()
@flag("--model", required=True, help="The hub id or folder of the model that vLLM serves. No weights are read.")
@flags.model_name
@flags.fingerprint
@flags.revision
@flag("--vllm-url", required=True, callback=checked_url, help="Where vLLM listens. Its key is read from VLLM_API_KEY.")
@flag("--context-length", type=click.IntRange(min=1), help="Most tokens of a prompt and its reply. By default vLLM's.")
@flag("--max-requests", type=click.IntRange(min=1), default=1024, help="Most requests that run or wait in vLLM.")
@flags.listen(default="127.0.0.1:50051")
@flags.drain_seconds
@flags.process
def sidecar(name: str, process: flags.Process, **settings: Any) -> None:
    """Stand in front of a vLLM server, and generate tokens for gateways over gRPC as a worker does."""
    process.start("sidecar", name)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with needs_extra("sidecar"):
        from mortise_sidecar.service import Settings, serve

    service = partial(serve, settings=Settings(**settings, vllm_api_key=os.environ.get("VLLM_API_KEY")))
    process.run("sidecar", service, settings["listen"], name)
