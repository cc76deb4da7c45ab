"""Chunks of tokens, of which a step is made, and the pages that hold their keys and values."""

import secrets
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PAGE_TOKENS = 16

# A bit for each token.
Mask = NDArray[np.uint32]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def common_length(left: list[int], right: list[int]) -> int:
    """Returns how many leading items the lists share."""
    differences = (index for index, (one, other) in enumerate(zip(left, right, strict=False)) if one != other)
    return next(differences, min(len(left), len(right)))


class Adapter:
    """Changes the model for the requests that name it. A runner that takes adapters has a subclass with the weights."""

    def __init__(self) -> None:
        # Keeps its pages apart. Each load has its own, as the files may have changed since the last.
        self.salt = secrets.token_bytes(16)


@dataclass(slots=True)
class Chunk:
    """Consecutive tokens of one sequence, the first of them at position `start`."""

    tokens: list[int]
    start: int
    # The sequence's pages, in order. They reach at least to the chunk's end.
    pages: list[int]
    # Logits are wanted for this many of its last tokens.
    outputs: int
    adapter: Adapter | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)
