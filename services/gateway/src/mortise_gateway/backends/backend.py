"""The interface of whatever serves a model. No code outside a backend asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.load import Load
from mortise_gateway.core.context import CallContext
from mortise_gateway.core.events import Batch, Means
from mortise_gateway.core.pooling import Embed, Pooled, Rerank
from mortise_gateway.core.request import Request
from mortise_gateway.generation.estimates import estimate_prompts
from mortise_gateway.generation.preflight import Preflight
from mortise_gateway.telemetry.metrics import Gauges


@dataclass(frozen=True)
class Facts:
    """What a model can do. What is not known is None, and `means` has the strongest for each kind of constraint."""

    means: dict[str, Means]
    context_length: int | None
    tool_format: str | None
    tools: bool = True
    parallel_tool_calls: bool | None = None
    reasoning: bool | None = None
    logprobs: bool = True
    images: bool | None = None
    generates: bool = True
    embeddings: bool | None = None
    rerank: bool | None = None


class Diagnosis(NamedTuple):
    """The reason and the message that the operator puts in a ModelDeployment's status."""

    reason: str
    message: str


class Tokenizer(ABC):
    """Tells of a model's tokens without running it. What it cannot tell is an InvalidRequestError."""

    @abstractmethod
    async def count(self, request: Request) -> int:
        """Counts the tokens of the request's prompt, even if it is too long. What cannot be counted is estimated."""

    @abstractmethod
    async def tokenize(self, request: Request) -> list[int]: ...

    @abstractmethod
    async def detokenize(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    async def spell(self, tokens: Sequence[int]) -> list[str]:
        """Returns each token's own text."""


class Backend(ABC):
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.load = Load()

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @property
    def starting(self) -> bool:
        """Whether it is not ready yet, and is expected to be."""
        return not self.ready

    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @property
    def gauges(self) -> Gauges:
        return Gauges(self.load.now)

    @property
    def adapters(self) -> Mapping[str, "Backend"]:
        """The backends of the model's adapters, by key."""
        return {}

    @property
    def fault(self) -> str | None:
        """Says why an adapter cannot be loaded. It may name files, so it is for the operator and not for clients."""
        return None

    def wake(self) -> None:  # noqa: B027
        """Asks for a worker, if the model has any to ask for."""

    def gives_way(self) -> bool:
        """Says whether a fallback that is ready should take a request which would wait here. If so, the model wakes."""
        return False

    async def health(self) -> Diagnosis | None:
        """Diagnoses the model for the operator. Returns None where the operator can see that from its pods."""
        return None

    def estimate_prompt_tokens(self, request: Request) -> int:
        """Estimates what the request's prompts will cost. By default, each choice is sent all of its prompt anew."""
        constraint = request.answer.node if request.answer else None
        return estimate_prompts(request.prompts, request.tooling.callable, constraint) * request.choices_per_prompt

    @abstractmethod
    def generate(self, request: Request, context: CallContext) -> AsyncGenerator[Batch]:
        """Yields the events of all choices. An empty batch shows that a reply which is held back is still alive.

        Whatever is wrong with the request is raised before the first event. Closing the generator ends all its work.
        """

    @abstractmethod
    async def preflight(self, request: Request, samples: Sequence[str], context: CallContext) -> Preflight:
        """Prepares the request's constraint without running the model, and judges the samples against it."""

    @abstractmethod
    async def pool(self, request: Embed | Rerank, context: CallContext) -> Pooled:
        """Embeds the request's inputs, or scores its documents."""

    @abstractmethod
    async def tokenizer(self, context: CallContext) -> Tokenizer: ...

    @abstractmethod
    def update(self, deployment: Deployment) -> bool:
        """Takes a change of the deployment. Returns False if the change needs a new backend."""

    @abstractmethod
    def close(self) -> None:
        """Releases the backend's connections, once the requests in progress have finished."""
