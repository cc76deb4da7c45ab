"""How a gateway is set up."""

from dataclasses import dataclass

from mortise_gateway.routing.pool import Hold


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    compiler_address: str
    hold: Hold
    # For the operator. It asks for no key, so it must not be exposed.
    admin_port: int | None = None
    api_key: str | None = None
    # There is one model, and every name means it.
    any_name: bool = False
