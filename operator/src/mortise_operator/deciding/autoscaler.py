"""Decides how many workers a model's load calls for: more within seconds, fewer only after a quiet spell."""

import math
from collections import deque

from mortise_common.api.spec import Autoscaling

_AVERAGING_SECONDS = 6.0  # so that one spike does not start a worker that takes minutes to load


class Autoscaler:
    """Follows one model's recent load. Times are in seconds, on any clock that only goes forward.

    It starts as if the workers that exist had just been needed, so a restart of the operator removes none early.
    """

    def __init__(self, replicas: int, wake: str | None, now: float) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self._last_needed = {replicas: now}
        self._wake = wake
        self._knows_the_load = False

    def observe(self, in_flight: int, settings: Autoscaling, now: float, *, complete: bool) -> None:
        """Takes a sample of the load. `complete` is false if some gateway did not answer, so the load may be higher."""
        self._knows_the_load = complete
        self._samples.append((now, in_flight))
        while self._samples[0][0] < now - _AVERAGING_SECONDS:
            self._samples.popleft()
        average = sum(count for _, count in self._samples) / len(self._samples)
        self.need(min(math.ceil(average / settings.target_in_flight), settings.max_replicas), now)

    def notice_wake(self, annotation: str | None, now: float) -> None:
        if annotation not in (None, self._wake):
            self.need(1, now)
        self._wake = annotation

    def need(self, replicas: int, now: float) -> None:
        self._last_needed[replicas] = now

    def recommend(self, current: int, settings: Autoscaling, now: float) -> int:
        window = max(settings.scale_down_delay_seconds, _AVERAGING_SECONDS)
        recent = [replicas for replicas, when in self._last_needed.items() if now - when <= window]
        if not self._knows_the_load:
            recent.append(current)
        return min(max([settings.min_replicas, *recent]), settings.max_replicas)
