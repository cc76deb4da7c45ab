"""Chooses which of several operators acts, through a Lease."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from mortise_common.kubernetes import KubernetesClient, KubernetesError, NotFoundError, Object
from mortise_operator.api.resources import LEASES

logger = logging.getLogger(__name__)

_RENEW_SECONDS = 2
# A leader that cannot renew stops acting well before another may take over.
_LEADING_SECONDS = 10
_LEASE_SECONDS = 15


class Election:
    """One operator's bid for the Lease. Each operator times it on its own clock, so the clocks need not agree."""

    def __init__(self, client: KubernetesClient, name: str, identity: str) -> None:
        self._client = client
        self._name = name
        self._identity = identity
        self._leads_until = 0.0
        # The Lease as it was last seen, and since when it has been so.
        self._seen: Object = {}
        self._unchanged_since = 0.0

    def leads(self) -> bool:
        return time.monotonic() < self._leads_until

    async def run(self, on_elected: Callable[[], None]) -> None:
        try:
            while True:
                led = self.leads()
                await self.campaign()
                if self.leads() and not led:
                    logger.info("this operator now leads")
                    on_elected()
                await asyncio.sleep(_RENEW_SECONDS)
        finally:
            await self.resign()

    async def campaign(self) -> None:
        """Takes or renews the Lease, unless another operator keeps renewing it."""
        began = time.monotonic()
        try:
            lease = await self._read()
            if lease["spec"] != self._seen.get("spec"):
                self._unchanged_since = began
            self._seen = lease
            is_free = lease["spec"].get("holderIdentity") in (None, "", self._identity)
            if is_free or began - self._unchanged_since > _LEASE_SECONDS:
                await self._write(self._identity)
                self._leads_until = began + _LEADING_SECONDS
        except KubernetesError as error:
            logger.log(logging.DEBUG if error.status == HTTPStatus.CONFLICT else logging.WARNING, "no Lease: %s", error)

    async def resign(self) -> None:
        """Frees the Lease, so that another operator need not wait for it to run out."""
        if self.leads():
            self._leads_until = 0.0
            with suppress(KubernetesError):
                await self._write("")

    async def _read(self) -> Object:
        with suppress(NotFoundError):
            return await self._client.get(LEASES, self._name)
        empty = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": {"name": self._name}, "spec": {}}
        return await self._client.create(LEASES, empty)

    async def _write(self, holder: str) -> None:
        """Replaces the version that was read, so of two operators only one succeeds."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        self._seen = await self._client.replace(LEASES, self._seen | {"spec": spec})
