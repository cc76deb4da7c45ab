"""close_on_budget: keeps a valid ending in hand for the longest start of the reply that leaves room for one."""

from llguidance import LLMatcher

from mortise_grammar.cfg import start_parser
from mortise_grammar.vocabulary import Vocabulary

_ORDER = b'"}],:0123456789' + bytes(range(33, 255)) + bytes(range(33))


class Closer:
    def __init__(self, vocabulary: Vocabulary, text: str, budget: int) -> None:
        self._vocabulary = vocabulary
        self._parser = start_parser(vocabulary.bytewise_engine, text)
        self._ids = {s[0]: t for t, s in enumerate(vocabulary.spellings) if len(s) == 1}
        self._budget = budget
        self._count = 0
        self.settled = 0
        self.ending: list[int] | None = None
        self._settle()

    def advance(self, tokens: list[int]) -> None:
        for token in tokens:
            spelling = self._vocabulary.spellings[token]
            self._parser.consume_tokens([token] if spelling[0] == 255 else [self._ids[byte] for byte in spelling])
            self._count += 1
            self._settle()

    def _settle(self) -> None:
        parser: LLMatcher = self._parser.deep_copy()
        data = bytearray()
        while not parser.is_accepting():
            byte = next((b for b in _ORDER if b in self._ids and parser.validate_tokens([self._ids[b]])), None)
            if byte is None or len(data) > 500:
                return
            parser.consume_token(self._ids[byte])
            data.append(byte)
        ending = self._vocabulary.cover(bytes(data))
        if self._count + len(ending) <= self._budget:
            self.settled, self.ending = self._count, ending
