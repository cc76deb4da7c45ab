"""What goes into the engine and what comes out of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mortise_common.errors import InvalidRequestError, MortiseError
from mortise_model.reply import FinishReason, Token
from mortise_worker.engine.chunks import Adapter


class GenerationError(MortiseError):
    """The model could not go on with one reply."""


class NoFiniteScoreError(GenerationError):
    def __init__(self) -> None:
        super().__init__("the model gave no finite score to any allowed token: try another --dtype")


@dataclass(frozen=True)
class Sampling:
    """How tokens are picked. A zero switches a setting off, and a zero temperature is greedy."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 0.0
    min_p: float = 0.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int = 0
    choice: int = 0

    def __post_init__(self) -> None:
        for name, value, least, most in [
            ("temperature", self.temperature, 0, math.inf),
            ("top_p", self.top_p, 0, 1),
            ("min_p", self.min_p, 0, 1),
            ("frequency_penalty", self.frequency_penalty, -math.inf, math.inf),
            ("presence_penalty", self.presence_penalty, -math.inf, math.inf),
            ("repetition_penalty", self.repetition_penalty, 0, math.inf),
            *(("logit_bias", bias, -math.inf, math.inf) for bias in self.logit_bias.values()),
        ]:
            if not (math.isfinite(value) and least <= value <= most):
                raise InvalidRequestError(f"{name} must be a finite number from {least} to {most}, not {value}", name)

    @property
    def adjusts(self) -> bool:
        """Whether a penalty or a bias changes the logits."""
        repeats = self.repetition_penalty not in (0, 1)
        return repeats or bool(self.frequency_penalty or self.presence_penalty or self.logit_bias)


@dataclass
class Timeline:
    """When a request reached each phase, by `time.monotonic`. One that is preempted does not begin again."""

    queued: float | None = None
    admitted: float | None = None
    prefilled: float | None = None


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    # The start of the reply, from an earlier attempt.
    generated: list[int] = field(default_factory=list)
    top_logprobs: int | None = None
    # Report where the grammar refuses the model's likeliest token.
    watch: bool = False
    cache_salt: str = ""
    request_id: str = ""
    adapter: Adapter | None = None
    priority: int = 0
    timeline: Timeline = field(default_factory=Timeline, compare=False)


# One is made for each reply at each step, and a frozen class takes four times as long to make.
@dataclass(slots=True)
class Update:
    """What a step added to a reply. The last one has a `finish` or an `error`."""

    tokens: list[Token]
    cached_tokens: int = 0
    finish: FinishReason | None = None
    closed_early: bool = False
    error: Exception | None = None
