"""Flags and helpers that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from mortise_common.errors import StartupError

Command = TypeVar("Command", bound=Callable[..., Any])


def flag(name: str, *aliases: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that can also be set by its variable: `--redis-url` by `MORTISE_REDIS_URL`."""
    variable = "MORTISE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *aliases, envvar=variable, show_envvar=True, show_default=True, **settings)


log_level = flag(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="How much to log.",
)
redis_url = flag("--redis-url", help="The grammar cache, as redis://… or rediss://….")
drain_seconds = flag(
    "--drain-seconds", type=click.FloatRange(min=0), default=120.0, help="Time for work in progress after SIGTERM."
)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the import of a service, whose dependencies are optional."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise StartupError(f"{error.name} is missing: install mortise-serve with its [{extra}] extra") from None
