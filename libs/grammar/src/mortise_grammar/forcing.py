"""Turns the bytes that a grammar forces into tokens. Both tiers use this, so their replies are the same."""

import re
from collections.abc import Callable

from mortise_grammar.vocabulary import Mask, Vocabulary

MOST_FORCED_BYTES = 512

# A control token, the rest of a character that the model began, or text.
_PIECES = re.compile(rb"\xff\[(\d+)\]|([\x80-\xbf]+)|([^\xff]+)")


def forced_tokens(vocabulary: Vocabulary, forced: bytes, mask: Callable[[], Mask]) -> list[int]:
    """The tokens that the model would have seen in training, up to one that might merge with what follows.

    That one is settled by the next call, when `mask` is the mask at its start.
    """
    forced = forced[:MOST_FORCED_BYTES]
    tokens = _tokenize(vocabulary, forced)
    start = 0
    for count, token in enumerate(tokens):
        longer = vocabulary.extending(forced[start:])
        if len(longer) and (count or (mask()[longer >> 5] >> (longer & 31) & 1).any()):
            return tokens[:count]
        start += len(vocabulary.spellings[token])
    return tokens


def _tokenize(vocabulary: Vocabulary, data: bytes) -> list[int]:
    tokens: list[int] = []
    start = 0
    while piece := _PIECES.match(data, start):
        if piece[1]:
            more = [int(piece[1])]
        elif piece[2]:
            more = vocabulary.cover(piece[2])
        else:
            more = vocabulary.encode(piece[3].decode(errors="ignore"))
        tokens += more
        start += sum(len(vocabulary.spellings[token]) for token in more)
        if start < piece.end():
            break
    return tokens
