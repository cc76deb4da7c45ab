"""A model's tokens as grammars see them: the bytes that each one adds to a reply.

Everything is read from the text of `tokenizer.json`, and only when it is first needed.
"""

import hashlib
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import orjson
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from mortise_common.errors import UnsupportedModelError

Mask = NDArray[np.uint32]

# UTF-8 never has this byte, so no text can pass for a control token.
CONTROL_PREFIX = b"\xff"
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


def control_spelling(token: int) -> bytes:
    """How both tiers spell a control token. The form is llguidance's."""
    return CONTROL_PREFIX + b"[%d]" % token


class Vocabulary:
    def __init__(self, definition: str, end_tokens: Sequence[int], vocab_size: int) -> None:
        self.definition = definition
        self.size = vocab_size
        self.end_tokens = tuple(end_tokens)
        self.mask_words = (vocab_size + 31) // 32

    @cached_property
    def digest(self) -> str:
        """Covers the end tokens and the size too."""
        return hashlib.sha256(f"{sorted(set(self.end_tokens))} {self.size} {self.definition}".encode()).hexdigest()

    @property
    def token_bytes(self) -> list[bytes]:
        """What each token adds to a reply: a control token its text, and an undefined id nothing."""
        return self._tables[0]

    @property
    def control_tokens(self) -> dict[str, int]:
        """All added tokens, whether or not they are marked special."""
        return self._tables[1]

    @cached_property
    def spellings(self) -> list[bytes]:
        """What each token adds to the bytes that a grammar reads. Empty for one that no grammar may allow."""
        spellings = [b"" if CONTROL_PREFIX in spelling else spelling for spelling in self.token_bytes]
        for token in (*self.control_tokens.values(), *self.end_tokens):
            spellings[token] = control_spelling(token)
        return spellings

    @cached_property
    def by_spelling(self) -> tuple[list[bytes], NDArray[np.int32]]:
        """The spellings in sorted order, and their tokens."""
        tokens = sorted(
            (token for token, spelling in enumerate(self.spellings) if spelling), key=self.spellings.__getitem__
        )
        return [self.spellings[token] for token in tokens], np.array(tokens, np.int32)

    @cached_property
    def end_mask(self) -> Mask:
        return self.mask_of(list(self.end_tokens))

    @cached_property
    def engine(self) -> LLTokenizer:
        """For llguidance. Made from our own spellings, so that the tiers cannot disagree about a token."""
        return engine_for(self.spellings, self.end_tokens)

    @cached_property
    def bytewise_engine(self) -> LLTokenizer:
        """The same ids, but only single bytes and control tokens are defined."""
        kept = [text if len(text) == 1 or text.startswith(CONTROL_PREFIX) else b"" for text in self.spellings]
        return engine_for(kept, self.end_tokens, slices=[])

    def mask_of(self, tokens: ArrayLike) -> Mask:
        allowed = np.zeros(self.mask_words * 32, np.bool_)
        allowed[np.asarray(tokens, np.intp)] = True
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def extending(self, prefix: bytes) -> NDArray[np.int32]:
        """The tokens that begin with `prefix` and go on."""
        spellings, tokens = self.by_spelling
        return tokens[bisect_right(spellings, prefix) : bisect_left(spellings, prefix + b"\xff\xff")]

    def encode(self, text: str) -> list[int]:
        """Ordinary tokens, as the tokenizer would choose them in the middle of a reply."""
        tokens: list[int] = self._encoder.encode(text, add_special_tokens=False).ids
        faithful = max(tokens, default=0) < self.size and b"".join(self.spellings[t] for t in tokens) == text.encode()
        return tokens if faithful else self.cover(text.encode())

    def cover(self, data: bytes) -> list[int]:
        """The longest token that fits, again and again. Stops short at a byte that no token spells."""
        spellings, ids = self.by_spelling
        tokens: list[int] = []
        start = 0
        while start < len(data):
            longest = None
            for end in range(start + 1, len(data) + 1):
                place = bisect_left(spellings, data[start:end])
                if place == len(spellings) or not spellings[place].startswith(data[start:end]):
                    break
                if len(spellings[place]) == end - start:
                    longest = place
            if longest is None:
                break
            tokens.append(int(ids[longest]))
            start += len(spellings[longest])
        return tokens

    @cached_property
    def _tables(self) -> tuple[list[bytes], dict[str, int]]:
        definition = orjson.loads(self.definition)
        pieces = definition["model"]["vocab"]
        numbered = pieces.items() if isinstance(pieces, dict) else ((row[0], id_) for id_, row in enumerate(pieces))
        decode = _piece_decoder(definition)
        control = {token["content"]: token["id"] for token in definition.get("added_tokens") or ()}
        control = {text: token for text, token in control.items() if token < self.size}
        token_bytes = [b""] * self.size
        for piece, token in numbered:
            if token < self.size:
                token_bytes[token] = decode(piece)
        for text, token in control.items():
            token_bytes[token] = text.encode()
        return token_bytes, control

    @cached_property
    def _encoder(self) -> Tokenizer:
        """The tokenizer without its added tokens, and without the space that some put before a text."""
        definition = orjson.loads(self.definition)
        definition |= {"added_tokens": [], "post_processor": None, "truncation": None, "padding": None}
        for step in (*_steps(definition.get("normalizer")), *_steps(definition.get("pre_tokenizer"))):
            if step["type"] == "Prepend":
                step["prepend"] = ""
            elif step["type"] == "Metaspace":
                step.pop("add_prefix_space", None)
                step["prepend_scheme"] = "never"
            elif step["type"] == "ByteLevel":
                step["add_prefix_space"] = False
        trimmed = json.dumps(definition)
        del definition  # the tokenizer can then reuse its memory
        return Tokenizer.from_str(trimmed)


def engine_for(spellings: list[bytes], end_tokens: Sequence[int], slices: list[str] | None = None) -> LLTokenizer:
    class Tokens(SimpleNamespace):
        def __call__(self, _: bytes) -> list[int]:
            return []  # llguidance tokenises only to force tokens, which is left to our own routine

    tokens = Tokens(eos_token_id=end_tokens[0], bos_token_id=None, tokens=spellings)
    return LLTokenizer(TokenizerWrapper(tokens), eos_token=list(end_tokens), slices=slices)


def _steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if component:
        yield component
        for name in ("normalizers", "pretokenizers", "decoders"):
            for step in component.get(name, ()):
                yield from _steps(step)


def _piece_decoder(definition: dict[str, Any]) -> Callable[[str], bytes]:
    steps = [*_steps(definition.get("decoder")), *_steps(definition.get("pre_tokenizer"))]
    kinds = {step["type"] for step in steps}
    if "ByteLevel" in kinds:
        printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        shifted = {0x100 + place: byte for place, byte in enumerate(sorted(set(range(256)) - set(printable)))}
        return lambda piece: piece.translate(shifted).encode("latin-1", errors="ignore")
    if not kinds & {"Metaspace", "Replace", "ByteFallback"}:
        raise UnsupportedModelError("the tokenizer is neither byte-level nor SentencePiece, so grammars cannot use it")

    def decode(piece: str) -> bytes:
        fallback = _BYTE_FALLBACK.fullmatch(piece)
        return bytes.fromhex(fallback[1]) if fallback else piece.replace("\u2581", " ").encode()

    return decode
