"""What the engine needs for a step: a runner that gives logits, and a sampler that turns them into tokens.

The engine passes the logits from one to the other and never reads them. They may therefore be an array on the host,
or a tensor that a GPU is still computing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, runtime_checkable

from mortise_worker.engine.chunks import Chunk, Mask
from mortise_worker.engine.sequence import Sequence

Logits = TypeVar("Logits")
Logits_co = TypeVar("Logits_co", covariant=True)
Logits_contra = TypeVar("Logits_contra", contravariant=True)


class Runner(Protocol[Logits_co]):
    """Runs the model's forward pass. It owns the weights and the KV cache's tensors."""

    vocab_size: int
    page_count: int

    def step(self, chunks: list[Chunk], wanted: Mask | None = None) -> Logits_co:
        """Stores the chunks' keys and values, and returns a row of logits for each of their outputs.

        A chunk may attend to pages that an earlier chunk of the same step writes. Running a chunk again is harmless.
        A token that is not `wanted` may get minus infinity in place of its logit.
        """

    def copy_page(self, source: int, target: int) -> None: ...


class Sampler(Protocol[Logits_contra]):
    def wanted(self, sequences: list[Sequence]) -> Mask | None:
        """Returns the only tokens whose logits these sequences need, if that is known before the step."""

    def extend(self, logits: Logits_contra, sequences: list[Sequence]) -> None:
        """Gives each sequence its next tokens, from one row of logits and one more for each run of its draft.

        It waits for the step even if there is no sequence. A failure that is one sequence's own ends only that one.
        """


@runtime_checkable
class QueueingSampler(Sampler[Logits_contra], Protocol[Logits_contra]):
    """A sampler that picks tokens on the runner's device, where the next step can read them before the host has."""

    def begin(self, logits: Logits_contra, sequences: list[Sequence | None]) -> Callable[[], None]:
        """Queues the work of `extend`, and returns the function that waits for it and extends the sequences.

        None passes over a row. If there is no draft, the token `~n` in the runner's next step stands for the one that
        is picked for the nth of the other sequences.
        """


@dataclass(frozen=True)
class Limits:
    # The most that one step may have.
    sequences: int
    tokens: int
    context_length: int
    # A small step is filled with drafts up to this many tokens. Zero turns speculative decoding off.
    draft_tokens: int
    # A step that takes longer will never end.
    stuck_seconds: int = 600
    # No draft takes a step beyond this many tokens, however sure it is. None leaves that to `tokens`.
    draft_ceiling: int | None = None

    @property
    def rows(self) -> int:
        """The most chunks in a step, and the most rows of logits."""
        return max(self.sequences, self.draft_ceiling or self.tokens) if self.draft_tokens else self.sequences


@dataclass(frozen=True)
class LoadedRunner(Generic[Logits]):
    """A runner, the sampler for its logits, and the limits within which the engine may use them."""

    runner: Runner[Logits]
    sampler: Sampler[Logits]
    limits: Limits
    # What either raises when a smaller step might have fitted.
    out_of_memory: type[Exception] = MemoryError
