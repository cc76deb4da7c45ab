"""Holds the operator's readiness back until an upgrade has reached the models, so that `helm --wait` is truthful."""

import asyncio
from collections.abc import Mapping

from mortise_operator.api.status import Status


class UpgradeGate:
    """Opens once each model that was ready when the operator started is ready under this release. It then stays open.

    A model that was failing already does not count, or it would fail every upgrade.
    """

    def __init__(self, release: str) -> None:
        self._release = release
        self._awaited: set[str] | None = None
        self.opened = asyncio.Event()

    def look_at(self, statuses: Mapping[str, Status]) -> None:
        """Takes the status of every model, by name."""
        if self._awaited is None:
            self._awaited = {name for name, status in statuses.items() if _is_ready(status)}
        self._awaited = {name for name in self._awaited & statuses.keys() if not self._has_arrived(statuses[name])}
        if not self._awaited:
            self.opened.set()

    def _has_arrived(self, status: Status) -> bool:
        # An upstream has no workers, and its faults are not the upgrade's.
        has_no_workers = not status.selector or status.outage == "Stopped"
        return status.release == self._release and (has_no_workers or _is_ready(status))


def _is_ready(status: Status) -> bool:
    return bool((ready := status.condition("Ready")) and ready.holds)
