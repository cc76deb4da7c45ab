"""Stores each distinct mask once. Of a mask that is mostly zeros, it stores only the other words."""

import numpy as np

from mortise_compiler.fsm.automaton import TooLargeError
from mortise_grammar.index import Numbers

MOST_MASK_BYTES = 32 * 2**20

# Beyond this, filling in a mask takes over a microsecond or two.
_MOST_SPARSE_WORDS = 256


class MaskTable:
    def __init__(self, words: int) -> None:
        self._words = words
        # From content to number. A sparse mask is its words' indices and then their values.
        self._dense: dict[bytes, int] = {}
        self._sparse: dict[bytes, int] = {}
        self._added: list[tuple[bool, int]] = []
        self._size = 0

    def add(self, masks: Numbers) -> None:
        for mask, in_use in zip(masks, masks != 0, strict=True):
            indices = in_use.nonzero()[0]
            sparse = len(indices) <= min(_MOST_SPARSE_WORDS, self._words // 2)
            content = indices.astype(np.uint32).tobytes() + mask[indices].tobytes() if sparse else mask.tobytes()
            known = self._sparse if sparse else self._dense
            if content not in known:
                known[content] = len(known)
                self._size += len(content)
            self._added.append((sparse, known[content]))
        if self._size > MOST_MASK_BYTES:
            raise TooLargeError(f"its masks take over {MOST_MASK_BYTES >> 20} MiB")

    def numbers(self) -> Numbers:
        """Returns the number of each mask that was added. The sparse ones are numbered after the dense."""
        return np.array([len(self._dense) + number if sparse else number for sparse, number in self._added], np.uint32)

    def dense(self) -> Numbers:
        return np.frombuffer(b"".join(self._dense), np.uint32).reshape(-1, self._words)

    def sparse(self) -> tuple[Numbers, Numbers, Numbers]:
        """Returns where each sparse mask starts, the indices of their words, and those words' values."""
        indices = b"".join(content[: len(content) // 2] for content in self._sparse)
        values = b"".join(content[len(content) // 2 :] for content in self._sparse)
        starts = np.cumsum([0, *(len(content) // 8 for content in self._sparse)], dtype=np.uint32)
        return starts, np.frombuffer(indices, np.uint32), np.frombuffer(values, np.uint32)
