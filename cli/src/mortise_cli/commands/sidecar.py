"""`mortise sidecar`: the worker's gRPC calls in front of vLLM."""

import os
import re
from functools import partial
from typing import Any

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.logs import configure_logging


def checked_url(_context: click.Context, _parameter: click.Parameter, url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise click.BadParameter("give a URL such as http://127.0.0.1:8001, with no user, password or query.")
    return url


@click.command()
@flag("--model", required=True, help="The hub id or folder of the model that vLLM serves. No weights are read.")
@flag("--revision", help="The model's branch, tag or commit on the hub.")
@flag("--vllm-url", required=True, callback=checked_url, help="Where vLLM listens. Its key is read from VLLM_API_KEY.")
@flag("--context-length", type=click.IntRange(min=1), help="Most tokens of a prompt and its reply. By default vLLM's.")
@flag("--max-requests", type=click.IntRange(min=1), default=1024, help="Most requests that run or wait in vLLM.")
@flag("--listen", default="127.0.0.1:50051", help="host:port, or unix:PATH.")
@flags.drain_seconds
@flags.log_level
def sidecar(log_level: str, **settings: Any) -> None:
    """Stand in front of a vLLM server, and generate tokens for gateways over gRPC as a worker does."""
    configure_logging("sidecar", log_level)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC would add a line of its own to ours about a busy port
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with needs_extra("sidecar"):
        from mortise_common.lifecycle import run_service
        from mortise_sidecar.service import Settings, serve

    run_service(partial(serve, settings=Settings(**settings, vllm_api_key=os.environ.get("VLLM_API_KEY"))))
