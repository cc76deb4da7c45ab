"""The call context: who a request is served for, and how its tokens are counted."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mortise_common.fairness import holder_of
from mortise_gateway.core.events import Tally


@dataclass(slots=True)
class Meter:
    """Counts the tokens of one request, whether or not its reply is ever finished."""

    # Charges tokens to the key's rate limit, as they are used.
    charge: Callable[[int], None] = lambda _tokens: None
    # What a backend used before it failed. The reply of a fallback adds it to its own usage.
    wasted: list[Tally] = field(default_factory=list)
    prompt: int = 0
    # A part of the prompt.
    cached: int = 0
    completion: int = 0

    def spend(self, *, prompt: int = 0, cached: int = 0, completion: int = 0) -> None:
        self.prompt += prompt
        self.cached += cached
        self.completion += completion
        self.charge(prompt + completion)


@dataclass(frozen=True)
class CallContext:
    """Goes with a request to every backend. Who asks has no default, so that a caller cannot forget it."""

    request_id: str
    # Stands for the client's key, and keeps its cached prefixes and grammars apart. The operator's is empty.
    cache_salt: str
    meter: Meter
    priority: int = 0

    @property
    def tenant(self) -> str:
        """Names the share of a queue that the request takes. Keys with one name have one share."""
        return holder_of(self.cache_salt)
