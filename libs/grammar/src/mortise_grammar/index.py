"""The FSM tier: a byte automaton with a token mask for each state, as plain arrays. A step is a look-up."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from mortise_grammar.artifacts import CorruptArtifactError, seal, unseal
from mortise_grammar.cfg import GrammarError
from mortise_grammar.forcing import MOST_FORCED_BYTES, forced_tokens
from mortise_grammar.spellings import CONTROL_PREFIX, Mask, control_spelling, mask_words
from mortise_grammar.vocabulary import Vocabulary

__all__ = ["DEAD", "START", "CorruptArtifactError", "FsmCursor", "FsmIndex", "Tables"]

DEAD, START = 0, 1

Numbers = NDArray[np.uint32]


@dataclass(frozen=True)
class Tables:
    """The arrays of an index.

    Symbols are the 256 bytes, and then the `controls`. Those that no state tells apart share a column.
    """

    controls: Numbers
    columns: Numbers
    # By state and column.
    transitions: NDArray[np.uint16]
    # By state: one more than the only symbol that may come next, or 0.
    forced: Numbers
    # By state: the row of `dense`, or past those the number of a sparse mask.
    masks: Numbers
    dense: Numbers
    # A sparse mask is a stretch of `words` and `bits`: the indices and values of its words that are not zero.
    starts: Numbers
    words: Numbers
    bits: Numbers

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def mask_count(self) -> int:
        return len(self.dense) + len(self.starts) - 1

    def to_bytes(self, key: str) -> bytes:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return seal(safetensors.numpy.save(arrays), key)

    def fit(self, tokens: int) -> bool:
        """Tells whether every look-up stays in bounds, in these tables and in a vocabulary of that many tokens."""
        for name, array in self.arrays.items():
            dtype = np.uint16 if name == "transitions" else np.uint32
            if array.dtype != dtype or array.ndim != (2 if name in ("transitions", "dense") else 1):
                return False
        states, columns = self.transitions.shape
        symbols, words = 256 + len(self.controls), mask_words(tokens)
        bounds: list[tuple[NDArray[Any], int]] = [
            (self.controls, tokens),
            (self.columns, columns),
            (self.transitions, states),
            (self.forced, symbols + 1),
            (self.masks, self.mask_count),
            (self.words, words),
        ]
        return (
            len(self.forced) == len(self.masks) == states > START
            and (len(self.columns), self.dense.shape[1], len(self.bits)) == (symbols, words, len(self.words))
            and all(not array.size or int(array.max()) < bound for array, bound in bounds)
            # Forced text with this byte would be read as the spelling of any control token that it went on to name.
            and CONTROL_PREFIX[0] + 1 not in self.forced
            and not self._allows_past(tokens)
        )

    def _allows_past(self, tokens: int) -> bool:
        """Tells whether a mask allows a token past the last one, for which its last word has room."""
        word, spare = divmod(tokens, 32)
        return bool(spare) and bool((np.append(self.dense[:, word], self.bits[self.words == word]) >> spare).any())


class FsmIndex:
    """A loaded index, which all replies under one constraint share."""

    def __init__(self, tables: Tables, vocabulary: Vocabulary) -> None:
        self.nbytes = tables.nbytes
        self.tables = tables
        self._vocabulary = vocabulary
        self._spellings = vocabulary.spellings
        tables.dense.flags.writeable = False
        # Python reads single numbers from lists and memory views several times as fast as from arrays.
        self._width = tables.transitions.shape[1]
        self._transitions = tables.transitions.reshape(-1).data
        self._columns: list[int] = tables.columns.tolist()
        self._forced, self._masks, self._starts = tables.forced.data, tables.masks.data, tables.starts.data
        self._words = tables.words.astype(np.intp)
        self._controls = {token: 256 + index for index, token in enumerate(tables.controls.tolist())}
        self._symbols = [*(bytes([byte]) for byte in range(256)), *map(control_spelling, self._controls)]
        self._runs: dict[int, list[int]] = {}
        self._finished: dict[int, bool] = {}

    @classmethod
    def from_bytes(cls, data: bytes, key: str, vocabulary: Vocabulary) -> Self:
        try:
            tables = Tables(**safetensors.numpy.load(unseal(data, key)))
        except (SafetensorError, TypeError, KeyError, ValueError) as error:
            raise CorruptArtifactError(f"it is not an FSM index: {error}") from None
        if not tables.fit(len(vocabulary.spellings.of)):
            raise CorruptArtifactError("its tables do not fit each other or the vocabulary")
        return cls(tables, vocabulary)

    def mask(self, state: int) -> Mask:
        tables = self.tables
        number = self._masks[state]
        if (sparse := number - len(tables.dense)) < 0:
            row: Mask = tables.dense[number]
            return row
        start, end = self._starts[sparse], self._starts[sparse + 1]
        mask = np.zeros(self._spellings.mask_words, np.uint32)
        mask[self._words[start:end]] = tables.bits[start:end]
        return mask

    def after(self, state: int, token: int) -> int:
        spelling = self._spellings.of[token]
        if token not in self._controls and (not spelling or spelling.startswith(CONTROL_PREFIX)):
            return DEAD
        transitions, width, columns = self._transitions, self._width, self._columns
        for symbol in (self._controls[token],) if token in self._controls else spelling:
            state = transitions[state * width + columns[symbol]]
        return state

    def forced(self, state: int) -> list[int]:
        if not self._forced[state]:
            return []
        if state not in self._runs:
            self._runs[state] = forced_tokens(self._vocabulary, self._forced_bytes(state), lambda: self.mask(state))
        return self._runs[state].copy()

    def finished(self, state: int) -> bool:
        if (number := self._masks[state]) not in self._finished:
            self._finished[number] = self.mask(state).tobytes() == self._spellings.end_mask.tobytes()
        return self._finished[number]

    def _forced_bytes(self, state: int) -> bytes:
        forced = b""
        while (symbol := self._forced[state] - 1) >= 0 and len(forced) < MOST_FORCED_BYTES:
            forced += self._symbols[symbol]
            state = self._transitions[state * self._width + self._columns[symbol]]
        return forced


class FsmCursor:
    """One reply's place in an index."""

    def __init__(self, index: FsmIndex, state: int = START) -> None:
        self.index = index
        self.state = state

    def fork(self) -> "FsmCursor":
        return FsmCursor(self.index, self.state)

    def mask(self) -> Mask:
        return self.index.mask(self.state)

    def advance(self, tokens: list[int]) -> None:
        for token in tokens:
            self.state = self.index.after(self.state, token)
            if self.state == DEAD:
                raise GrammarError(f"the grammar does not allow token {token} here")

    def forced(self) -> list[int]:
        return self.index.forced(self.state)

    @property
    def finished(self) -> bool:
        return self.index.finished(self.state)
