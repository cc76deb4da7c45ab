"""`mortise compiler`: runs the grammar compiler."""

import os
from functools import partial

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra


@click.command()
@flags.listen(default="127.0.0.1:50052")
@flags.redis_url
@flag("--processes", type=click.IntRange(min=1), default=2, help="How many constraints are compiled at once.")
@flags.drain_seconds
@flags.process
def compiler(listen: str, redis_url: str | None, processes: int, drain_seconds: float, process: flags.Process) -> None:
    """Compile constraints into grammars and FSM indices, for gateways over gRPC."""
    # numpy would start a thread for each core, in a process that has to fork.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    process.start("compiler")
    with needs_extra("compiler"):
        from mortise_compiler.service import serve

    service = partial(serve, listen=listen, redis_url=redis_url, processes=processes, drain_seconds=drain_seconds)
    process.run("compiler", service, listen)
