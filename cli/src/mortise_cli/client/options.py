"""The flags that name a gateway. This is imported for `--help`, so it must not import the HTTP client."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from mortise_cli.client.retries import Retries
from mortise_cli.client.streams import unix_exits
from mortise_cli.flags import flag

if TYPE_CHECKING:
    from mortise_cli.client.connection import Connection

RETRY_SECONDS = 10.0
BATCH_RETRY_SECONDS = 600.0


def text(argument: str) -> str:
    """Reads an argument of text. Bytes that the locale could not decode, as under the C locale, are taken as UTF-8."""
    try:
        return argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise click.BadParameter("it is neither UTF-8 nor in the locale's encoding.") from None


model = flag("--model", "-m", type=text, help="Needed only if the gateway has several.")


@dataclass(frozen=True)
class Target:
    """The gateway that a command talks to, and how long to wait for it."""

    url: str
    api_key: str | None
    timeout: float
    retry_seconds: float | None

    def connect(self) -> "Connection":
        from mortise_cli.client.connection import Connection

        return Connection(self.url, self.api_key, self.timeout)

    def retries(self, default_seconds: float = RETRY_SECONDS) -> Retries:
        return Retries(default_seconds if self.retry_seconds is None else self.retry_seconds)


def client_command(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `target`, and the exits of a Unix tool."""

    @click.option(
        "--url",
        envvar=["MORTISE_URL", "OPENAI_BASE_URL"],
        default="http://127.0.0.1:8000",
        show_envvar=True,
        show_default=True,
        help="The gateway, with or without /v1.",
    )
    @click.option("--api-key", envvar=["MORTISE_API_KEY", "OPENAI_API_KEY"], show_envvar=True, help="Its key.")
    @flag(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=600.0,
        metavar="SECONDS",
        help="How long the gateway may stay silent.",
    )
    @flag(
        "--retry-seconds",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help=f"How long to retry a busy gateway. By default {RETRY_SECONDS:g}, or {BATCH_RETRY_SECONDS:g} in a batch.",
    )
    @wraps(command)
    def run(url: str, api_key: str | None, timeout: float, retry_seconds: float | None, **others: Any) -> None:
        with unix_exits():
            command(target=Target(url, api_key, timeout, retry_seconds), **others)

    return run
