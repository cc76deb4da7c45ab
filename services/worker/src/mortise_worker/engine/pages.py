"""Which pages of the KV cache are in use, and which prefixes they hold. The tensors themselves are the runner's.

A full page is known by a hash of its tokens, of all tokens before them and of the request's salt and adapter. It is
never written again, so any number of sequences can share it. When the last one lets go it stays cached until its room
is needed. Where a sequence parts from a cached one in the middle of a page, it starts from a copy of that page.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from mortise_worker.engine.chunks import PAGE_TOKENS, common_length, pages_for
from mortise_worker.engine.sequence import Sequence

# Of the pages that follow a prefix, how many of the latest are compared with a new sequence.
_BRANCHES_TRIED = 4


class PagePool:
    def __init__(self, count: int, copy_page: Callable[[int, int], None]) -> None:
        self.count = count
        self._copy_page = copy_page
        # A stack: a page is first touched when none that has been used before is free.
        self._free = list(reversed(range(count)))
        self._users = [0] * count
        self._page_of: dict[bytes, int] = {}
        self._keys_of: dict[int, tuple[bytes, bytes]] = {}  # that of the prefix before the page, and its own
        self._branches: dict[bytes, dict[int, list[int]]] = {}  # the pages that follow a prefix, with their tokens
        self._unwritten: set[int] = set()
        self._idle: OrderedDict[int, None] = OrderedDict()  # cached and unused, the stalest first

    @property
    def free(self) -> int:
        return len(self._free)

    @property
    def cached(self) -> int:
        """Pages that hold a prefix and that no sequence uses."""
        return len(self._idle)

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def begin_step(self) -> None:
        self._unwritten.clear()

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
        source, common = self._nearest_branch(sequence) if cached else (0, 0)
        self.grow(sequence)
        if common:
            # Even if it has just been evicted, nothing has written to the source yet.
            self._copy_page(source, sequence.pages[sequence.computed // PAGE_TOKENS])
            sequence.computed += common
        return True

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
                before = _key(sequence, index - 1)
                self._keys_of[page] = before, key
                self._branches.setdefault(before, {})[page] = _tokens(sequence, index)
                self._unwritten.add(page)
        sequence.computed = end

    def release(self, sequence: Sequence) -> None:
        # Last page first, so that a prefix is evicted from its end.
        for page in reversed(sequence.pages):
            self._users[page] -= 1
            if self._users[page] == 0:
                if page in self._keys_of:
                    self._idle[page] = None
                else:
                    self._free.append(page)
        sequence.pages = []
        sequence.computed = 0

    def forget_prefixes(self) -> None:
        self._free += self._idle
        self._idle.clear()
        self._page_of.clear()
        self._keys_of.clear()
        self._branches.clear()

    def _nearest_branch(self, sequence: Sequence) -> tuple[int, int]:
        """Returns a page that begins as the sequence's next one does, and how many tokens they have in common."""
        branches = self._branches.get(_key(sequence, len(sequence.pages) - 1), {})
        written = (page for page in reversed(branches) if page not in self._unwritten)
        tokens = sequence.tokens[sequence.computed : -1][:PAGE_TOKENS]
        matches = [(page, common_length(branches[page], tokens)) for page in islice(written, _BRANCHES_TRIED)]
        return max(matches, key=lambda match: match[1], default=(0, 0))

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        before, key = self._keys_of.pop(page)
        del self._page_of[key], self._branches[before][page]
        if not self._branches[before]:
            del self._branches[before]
        return page


def _tokens(sequence: Sequence, index: int) -> list[int]:
    return sequence.tokens[index * PAGE_TOKENS : (index + 1) * PAGE_TOKENS]


def _key(sequence: Sequence, index: int) -> bytes:
    """Returns the hash of the prefix that ends with this page. At -1, that is the hash of the salt alone."""
    keys = sequence.prefix_keys
    if not keys:
        salt, adapter = sequence.request.cache_salt.encode(), sequence.request.adapter
        keys.append(hashlib.blake2b(salt, key=adapter.salt if adapter else b"", digest_size=32).digest())
    while len(keys) <= index + 1:
        tokens = array("I", _tokens(sequence, len(keys) - 1))
        keys.append(hashlib.blake2b(tokens, key=keys[-1], digest_size=32).digest())
    return keys[index + 1]
