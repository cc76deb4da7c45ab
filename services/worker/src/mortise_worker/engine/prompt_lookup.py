"""Prompt lookup: a reply's next token is guessed from what followed its last few tokens when they came before."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

from mortise_grammar.spellings import Spellings

# The latest match may go on with a token that the grammar does not allow, so a few more are offered.
_MOST_MATCHES = 8
_LONGEST_MATCH = 3
_LETTER = re.compile(rb"[A-Za-z\x80-\xfe]")
_TOKEN_BYTES = array("I").itemsize


class Match(NamedTuple):
    # What followed, and how many tokens matched before it.
    token: int
    length: int


class PromptLookup:
    """Searches `tokens`, which is the prompt and the reply so far: a list that its owner only adds to.

    With `spellings`, it also searches their text. That finds a word that the reply cuts into other tokens than the
    prompt did, as a JSON string does with its first word, which has no space before it.
    """

    def __init__(self, tokens: list[int], spellings: Spellings | None = None) -> None:
        self._tokens = tokens
        self._spellings = spellings
        # The ids and the text as bytes, for their fast search, and where each token's text ends.
        self._ids = bytearray()
        self._text = bytearray()
        self._ends: list[int] = []

    def matches(self, guessed: Sequence[int] = ()) -> Iterator[Match]:
        """Yields what may follow the tokens and those already `guessed`: longer matches first, and then later ones."""
        self._catch_up()
        for length in range(_LONGEST_MATCH, 0, -1):
            ending = [*self._tokens[-length:], *guessed][-length:]
            for token in islice(chain(self._after_tokens(ending), self._after_text(ending)), _MOST_MATCHES):
                yield Match(token, length)

    def text_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._spelling, tokens))

    def _spelling(self, token: int) -> bytes:
        """Gives a token's bytes, or none for an id that the model has and the tokenizer does not."""
        return self._spellings.of[token] if self._spellings and token < len(self._spellings.of) else b""

    def _catch_up(self) -> None:
        new = self._tokens[len(self._ids) // _TOKEN_BYTES :]
        self._ids += array("I", new)
        if self._spellings:
            spelt = list(map(self._spelling, new))
            self._ends += islice(accumulate(map(len, spelt), initial=len(self._text)), 1, None)
            self._text += b"".join(spelt)

    def _after_tokens(self, ending: list[int]) -> Iterator[int]:
        wanted = array("I", ending).tobytes()
        for start in _find_backwards(self._ids, wanted):
            if start % _TOKEN_BYTES == 0:
                yield self._tokens[start // _TOKEN_BYTES + len(ending)]

    def _after_text(self, ending: list[int]) -> Iterator[int]:
        """Yields what follows each word that begins with the text of these tokens."""
        if not self._spellings:
            return
        wanted = self.text_of(ending)
        if not _LETTER.match(wanted):
            return
        for start in islice(_find_backwards(self._text, wanted), _MOST_MATCHES):
            if _LETTER.match(self._text[start - 1 : start]):
                continue
            end = start + len(wanted)
            last = bisect_left(self._ends, end)
            if rest_of_last := self._text[end : self._ends[last]]:
                yield from self._spellings.cover(bytes(rest_of_last))[:1]
            else:
                yield self._tokens[last + 1]


def _find_backwards(data: bytearray, wanted: bytes) -> Iterator[int]:
    """Yields each place at which `wanted` begins and something follows it, the last first."""
    end = len(data) - 1
    while (start := data.rfind(wanted, 0, end)) >= 0:
        yield start
        end = start + len(wanted) - 1
