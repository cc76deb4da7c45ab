"""Counts the attempts at one choice on any backend, and makes the events that open and close it."""

from collections import Counter

from mortise_common.errors import ConstraintUnsatisfiedError
from mortise_gateway.core import limits
from mortise_gateway.core.events import Batch, Finished, FinishReason, Started, Tally, Token
from mortise_gateway.core.request import Sampling
from mortise_gateway.generation.checks import InvalidOutputError

_RETRY_TEMPERATURE = 0.7


def temperature_for(sampling: Sampling, failures: int) -> float | None:
    """Returns the temperature of the next attempt. A greedy model would only write the same invalid value again."""
    if not failures:
        return sampling.temperature
    # An upstream's own default may be greedy too, and 1 is the only temperature that all models take.
    return 1.0 if sampling.temperature is None else max(sampling.temperature, _RETRY_TEMPERATURE)


class Progress:
    """Knows whether one choice has started, how often it has failed, and what it has cost."""

    def __init__(self, choice: int, tally: Tally) -> None:
        self.choice = choice
        self.tally = tally
        self.started = False
        self._failures = Counter[int]()

    def start(self, echo: tuple[Token, ...] = ()) -> Batch:
        """Returns the choice's first event, unless it has been returned before."""
        if self.started:
            return []
        self.started = True
        return [Started(self.choice, echo, self.tally.prompt_tokens, self.tally.cached_tokens, self.tally.fingerprint)]

    def count_failure(self, fault: InvalidOutputError, position: int = 0) -> None:
        """Counts an invalid value that begins at this token of the reply. Raises if it has had all its attempts."""
        self._failures[position] += 1
        regenerations = self.tally.regenerations
        if self._failures[position] == limits.ATTEMPTS_AT_A_VALUE or regenerations == limits.REGENERATIONS:
            raise ConstraintUnsatisfiedError(f"{fault} (after {regenerations + 1} attempts)", fault.param) from fault
        self.tally.regenerations += 1

    def finish(self, *, cut: bool, called: bool, stop: str | None) -> Finished:
        """Returns the choice's last event. A reply that a stop string ended was not cut short."""
        reason: FinishReason = "tool_calls" if called else "stop"
        return Finished(self.choice, "length" if cut and not stop else reason, self.tally, stop)
