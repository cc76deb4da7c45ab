"""The bytes that each token adds to what a grammar reads. This is all that the compiler keeps of a tokenizer."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import SimpleNamespace

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

# Bit `token % 32` of word `token // 32`.
Mask = NDArray[np.uint32]
Tokens = NDArray[np.int32]

# UTF-8 never has this byte, so no text can pass for a control token.
CONTROL_PREFIX = b"\xff"


def mask_words(vocab_size: int) -> int:
    return (vocab_size + 31) // 32


def mask_of(tokens: list[int], vocab_size: int) -> Mask:
    bits = np.zeros(32 * mask_words(vocab_size), np.bool_)
    bits[tokens] = True
    return np.packbits(bits, bitorder="little").view(np.uint32)


def control_spelling(token: int) -> bytes:
    """Returns how both tiers spell a control token. The form is llguidance's."""
    return CONTROL_PREFIX + b"[%d]" % token


class Spellings:
    def __init__(self, spellings: list[bytes], end_tokens: Sequence[int]) -> None:
        # Empty for a token that no grammar may allow.
        self.of = spellings
        self.end_tokens = tuple(end_tokens)
        self.mask_words = mask_words(len(spellings))

    @cached_property
    def in_order(self) -> tuple[list[bytes], Tokens]:
        """The spellings, sorted, and their tokens."""
        tokens = sorted((token for token, spelling in enumerate(self.of) if spelling), key=self.of.__getitem__)
        return [self.of[token] for token in tokens], np.array(tokens, np.int32)

    @cached_property
    def end_mask(self) -> Mask:
        return mask_of(list(self.end_tokens), len(self.of))

    def join(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.of[token] for token in tokens)

    def extending(self, prefix: bytes) -> Tokens:
        """Returns the tokens that begin with `prefix` and go on."""
        spellings, tokens = self.in_order
        return tokens[bisect_right(spellings, prefix) : bisect_left(spellings, prefix + CONTROL_PREFIX)]

    def cover(self, data: bytes) -> list[int]:
        """Returns the longest token that fits, again and again. Stops short at a byte that no token spells."""
        spellings, ids = self.in_order
        tokens: list[int] = []
        start = 0
        while start < len(data):
            # The last spelling that is not after the text is its longest prefix, or shows how long that can be.
            rest = data[start : start + 256]
            while (index := bisect_right(spellings, rest) - 1) >= 0 and not rest.startswith(spellings[index]):
                rest = rest[: min(len(rest), len(spellings[index])) - 1]
            if index < 0:
                break
            tokens.append(int(ids[index]))
            start += len(spellings[index])
        return tokens


def engine_for(spellings: list[bytes], end_tokens: Sequence[int], slices: list[str] | None = None) -> LLTokenizer:
    class Table(SimpleNamespace):
        def __call__(self, _: bytes) -> list[int]:
            return []  # llguidance tokenises only to force tokens, which is left to our own routine

    table = Table(eos_token_id=end_tokens[0], bos_token_id=None, tokens=spellings)
    return LLTokenizer(TokenizerWrapper(table), eos_token=list(end_tokens), slices=slices)
