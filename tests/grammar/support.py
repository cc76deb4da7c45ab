"""Real vocabularies, and the steps from a constraint to replies, without the compiler's processes."""

from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from mortise_compiler.fsm import TokenTrie, build_tables
from mortise_compiler.lowering import lower
from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import branches
from mortise_grammar.constraint import Constraint, Json
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_grammar.vocabulary import Vocabulary
from tests.gateway.formats.mistral import v3_tokenizer
from tests.support.processes import MODEL


@cache
def byte_level():
    return Vocabulary(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text(), [2, 0], 49152)


@cache
def sentencepiece():
    """With more logits than tokens, as many models have."""
    return Vocabulary(v3_tokenizer().to_str(), [2], 32768 + 37)


@cache
def large():
    return Vocabulary(Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "tokenizer.json")).read_text(), [128012], 128256)


@cache
def _trie(vocabulary):
    return TokenTrie(vocabulary.spellings)


def record(origin="response_format", **properties):
    return Json({"type": "object", "properties": properties, "required": list(properties)}, origin)


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little"))


def accepts(root, text):
    grammar = lower(Constraint(root), {}).text
    return any(ByteParser(branch).accepts(text) for branch in branches(grammar).values())


class Compiled:
    def __init__(self, root, vocabulary=None, **options):
        self.vocabulary = vocabulary or byte_level()
        self.lowered = lower(Constraint(root, **options), self.vocabulary.control_tokens)
        self._index = None

    def tables(self):
        return build_tables(self.lowered.regular, _trie(self.vocabulary))

    def matcher(self, tier="cfg", close_within=None):
        if tier == "fsm" and not self._index:
            self._index = FsmIndex.from_bytes(self.tables().to_bytes("key"), "key", self.vocabulary)
        matcher = create_matcher(
            self.vocabulary, self.lowered.text, self._index if tier == "fsm" else None, close_within
        )
        assert matcher.tier == tier
        return matcher

    def text(self, tokens):
        return b"".join(self.vocabulary.token_bytes[token] for token in tokens).decode()

    def pick(self, matcher, rng):
        """Mostly short tokens and those with punctuation, or a walk would never leave its first string."""
        tokens = allowed(matcher)
        favoured = tokens[_structural(self.vocabulary)[tokens]]
        return int(rng.choice(favoured if len(favoured) and rng.random() < 0.7 else tokens))


@cache
def _structural(vocabulary):
    marks = (b'"', b"}", b"]", b"<", b"\\", b"\xff")
    return np.array([len(text) == 1 or any(mark in text for mark in marks) for text in vocabulary.spellings.of])
