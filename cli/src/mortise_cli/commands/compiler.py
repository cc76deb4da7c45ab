"""`mortise compiler`."""

import os
from functools import partial

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.logs import configure_logging


@click.command()
@flag("--listen", default="127.0.0.1:50052", help="host:port, or unix:PATH.")
@flags.redis_url
@flag("--processes", type=click.IntRange(min=1), default=2, help="How many constraints are compiled at once.")
@flags.drain_seconds
@flags.log_level
def compiler(listen: str, redis_url: str | None, processes: int, drain_seconds: float, log_level: str) -> None:
    """Compile constraints into grammars and FSM indices, for gateways over gRPC."""
    configure_logging("compiler", log_level)
    # numpy would start a thread for each core, in a process that has to fork.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with needs_extra("compiler"):
        from mortise_common.lifecycle import run_service
        from mortise_compiler.service import serve

    run_service(partial(serve, listen=listen, redis_url=redis_url, processes=processes, drain_seconds=drain_seconds))
