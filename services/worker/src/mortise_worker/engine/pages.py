"""Which pages of the KV cache are in use, and which prefixes they hold. The tensors themselves are the runner's.

A full page is known by a hash of its tokens, of all tokens before them and of the request's salt. It is never written
again, so any number of sequences can share it. When the last one lets go it stays cached until its room is needed.
"""

import hashlib
from array import array
from collections import OrderedDict

from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.base import PAGE_TOKENS, pages_for


class PagePool:
    def __init__(self, count: int) -> None:
        self.count = count
        # A stack: a page is first touched when none that has been used before is free.
        self._free = list(reversed(range(count)))
        self._users = [0] * count
        self._page_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()  # cached and unused, the stalest first

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def admit(self, sequence: Sequence, spare: int) -> bool:
        """Gives pages for all of its tokens, cached ones where possible, if that leaves `spare` pages for others."""
        cached: list[int] = []
        # The last token is always run, for its logits.
        for index in range((len(sequence.tokens) - 1) // PAGE_TOKENS):
            if (page := self._page_of.get(_key(sequence, index))) is None:
                break
            cached.append(page)
        in_use = sum(page not in self._idle for page in cached)
        if pages_for(len(sequence.tokens)) - in_use + spare > self.available:
            return False
        for page in cached:
            self._idle.pop(page, None)
            self._users[page] += 1
        sequence.pages = cached
        sequence.computed = len(cached) * PAGE_TOKENS
        return self.grow(sequence)

    def grow(self, sequence: Sequence, draft_tokens: int = 0) -> bool:
        missing = pages_for(len(sequence.tokens) + draft_tokens) - len(sequence.pages)
        if missing > self.available:
            return False
        for _ in range(missing):
            page = self._free.pop() if self._free else self._evict()
            self._users[page] = 1
            sequence.pages.append(page)
        return True

    def fill(self, sequence: Sequence, end: int) -> None:
        """Notes that the sequence is computed up to `end`, or will be by the coming step.

        Its full pages can be shared at once, by sequences of that very step too: a runner writes before it reads.
        """
        for index in range(sequence.computed // PAGE_TOKENS, end // PAGE_TOKENS):
            key, page = _key(sequence, index), sequence.pages[index]
            if self._page_of.setdefault(key, page) == page:
                self._key_of[page] = key
        sequence.computed = end

    def release(self, sequence: Sequence) -> None:
        # Last page first, so that a prefix is evicted from its end.
        for page in reversed(sequence.pages):
            self._users[page] -= 1
            if self._users[page] == 0:
                if page in self._key_of:
                    self._idle[page] = None
                else:
                    self._free.append(page)
        sequence.pages = []
        sequence.computed = 0

    def forget_prefixes(self) -> None:
        self._free += self._idle
        self._idle.clear()
        self._page_of.clear()
        self._key_of.clear()

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        del self._page_of[self._key_of.pop(page)]
        return page


def _key(sequence: Sequence, index: int) -> bytes:
    keys = sequence.page_keys
    while len(keys) <= index:
        before = keys[-1] if keys else hashlib.blake2b(sequence.request.cache_salt.encode(), digest_size=32).digest()
        tokens = sequence.tokens[len(keys) * PAGE_TOKENS : (len(keys) + 1) * PAGE_TOKENS]
        keys.append(hashlib.blake2b(array("I", tokens), key=before, digest_size=32).digest())
    return keys[index]
