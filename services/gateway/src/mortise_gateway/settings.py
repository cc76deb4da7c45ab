"""The settings of a gateway process."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str
    port: int
    api_key: str | None = field(repr=False)
    api_keys_file: Path | None
    redis_url: str | None = field(repr=False)
    hold_seconds: float
    hold_requests: int
    max_in_flight: int
    request_seconds: float
    client_seconds: float
    # How long a stored response lasts after its last use, where 0 stores none, and the bytes that all may take.
    store_seconds: int
    store_size: int
    # Whose pages may call the API: each as a browser writes it, or `*`.
    cors_origins: tuple[str, ...] = ()
    compiler_address: str = ""
    # For the operator and for metrics. It asks for the service token, and for no key.
    admin_port: int | None = None
    # There is one model, and every name means it.
    any_name: bool = False
    # The sockets of child processes, whose metrics the gateway serves with its own.
    child_metrics: tuple[str, ...] = ()
