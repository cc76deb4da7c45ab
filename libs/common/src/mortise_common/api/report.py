"""What a gateway tells the operator at `GET /load`, once a second."""

from pydantic import BaseModel


class AdapterReport(BaseModel):
    # The workers that have it loaded.
    workers: int
    # Set once every worker has failed to load it.
    fault: str | None = None


class GatewayReport(BaseModel):
    # The recent peak of each model's requests in flight.
    models: dict[str, int]
    # The gRPC package that the gateway speaks to workers.
    protocol: str = ""
    # Differs after a restart, when `outcomes` begin again.
    process: str = ""
    # For each version of a shared alias, how many requests have had each outcome.
    outcomes: dict[str, dict[str, int]] = {}
    # By model, and then by the adapter's key.
    adapters: dict[str, dict[str, AdapterReport]] = {}
