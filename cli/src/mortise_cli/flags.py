"""Flags and helpers that several commands share."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field, fields
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mortise_common.errors import StartupError

if TYPE_CHECKING:
    import asyncio

    from mortise_common.telemetry.monitor import Probes

Command = TypeVar("Command", bound=Callable[..., Any])


def flag(name: str, *aliases: str, **settings: Any) -> Callable[[Command], Command]:
    """Declares an option that can also be set by its variable: `--redis-url` by `MORTISE_REDIS_URL`."""
    variable = "MORTISE_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(name, *aliases, envvar=variable, show_envvar=True, show_default=True, **settings)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Makes one decorator of several options, which `--help` shows in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


redis_url = flag("--redis-url", help="The grammar cache, as redis://… or rediss://….")
revision = flag("--revision", help="The model's branch, tag or commit on the hub.")
listen = partial(flag, "--listen", help="host:port, or unix:PATH.")
model_name = flag("--name", default="default", help="The name that clients know the model by, for metrics and traces.")
teams = flag(
    "--team-namespace",
    "teams",
    multiple=True,
    metavar="NAMESPACE",
    help="One more namespace, whose models are named NAMESPACE/NAME. May be repeated.",
)
fingerprint = flag("--fingerprint", default="", help="Names this version of the model in a reply's system_fingerprint.")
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


@dataclass(frozen=True)
class Process:
    """The flags that every service has. They hold for its whole process."""

    log_level: str
    log_format: str
    log_prompts: bool
    access_log: bool
    service_token: str | None = field(repr=False)
    service_token_file: Path | None
    tls_dir: Path | None
    metrics_port: int | None = None
    metrics_socket: str | None = None
    log_level_file: Path | None = None

    def start(self, component: str, model: str | None = None) -> None:
        """Sets up logs, credentials and traces."""
        from mortise_common.runtime import credentials, logs
        from mortise_common.telemetry import tracing

        if self.service_token and self.service_token_file:
            raise click.UsageError("Give either --service-token or --service-token-file.")
        as_json = self.log_format == "json"
        logs.configure_logging(
            component, self.log_level, as_json=as_json, prompts=self.log_prompts, access_lines=self.access_log
        )
        credentials.configure(self.service_token, self.service_token_file, self.tls_dir)
        if component != "operator":
            with needs_extra(component):
                tracing.configure(component, model)

    def run(
        self,
        component: str,
        serve: Callable[["asyncio.Event", "Probes"], Awaitable[None]],
        listen: str,
        model: str | None = None,
    ) -> None:
        """Runs a gRPC service, with its metrics and probes beside it."""
        import asyncio

        from mortise_common.runtime import logs
        from mortise_common.runtime.lifecycle import run_service

        async def monitored(stopping: asyncio.Event) -> None:
            following = None
            if self.log_level_file:
                following = asyncio.create_task(logs.follow_level(component, self.log_level_file))
            async with self.monitor(component, listen, model) as probes:
                await serve(stopping, probes)
            if following:
                following.cancel()

        run_service(monitored)

    def monitor(self, component: str, listen: str, model: str | None = None) -> AbstractAsyncContextManager["Probes"]:
        """Serves metrics and probes on the host of `listen`."""
        from mortise_common.telemetry.monitor import monitor

        host = "127.0.0.1" if listen.startswith("unix") else listen.rpartition(":")[0].strip("[]")
        labels = {"component": component} | ({"model": model} if model else {})
        return monitor(labels, host, self.metrics_port, self.metrics_socket)

    def variables(self) -> dict[str, str]:
        """Returns the variables for a child of `mortise serve`, where the gateway's line for each request is enough."""
        values = vars(self) | {"access_log": self.access_log and self.log_level == "debug"}
        return {f"MORTISE_{name.upper()}": "" if value is None else str(value) for name, value in values.items()}


_PROCESS_FLAGS = [
    flag("--service-token", help="The secret that calls between the services must carry."),
    flag("--service-token-file", type=click.Path(path_type=Path), help="Or a file with it, reread when it changes."),
    flag(
        "--tls-dir",
        type=click.Path(path_type=Path),
        help="A folder with tls.crt, tls.key and ca.crt, for TLS between the services.",
    ),
    flag(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        help="How much to log.",
    ),
    flag("--log-format", type=click.Choice(["text", "json"]), default="text", help="How log lines are written."),
    flag("--access-log/--no-access-log", default=True, help="Log a line for each request."),
    flag("--log-prompts", is_flag=True, help="Also log prompts, replies, and error messages that may quote them."),
]
_METRICS_FLAGS = [
    flag("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /health and /ready on this port."),
    flag("--metrics-socket", hidden=True),
    flag("--log-level-file", type=click.Path(path_type=Path), hidden=True),
]


def _with_process(options: list[Any], command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options to a command, which gets their values as one `Process`."""

    @wraps(command)
    def bundled(**values: Any) -> Any:
        process = Process(**{each.name: values.pop(each.name) for each in fields(Process) if each.name in values})
        return command(process=process, **values)

    return together(*options)(bundled)


# These give a command the argument `process`. The gateway has its metrics on a port that it has anyway.
gateway_process = partial(_with_process, _PROCESS_FLAGS)
process = partial(_with_process, [*_METRICS_FLAGS, *_PROCESS_FLAGS])
