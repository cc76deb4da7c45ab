"""A model's tokens as grammars see them: the bytes that each one adds to a reply.

Everything is read from the text of `tokenizer.json`, and only when it is first needed.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson
from llguidance import LLTokenizer
from tokenizers import Tokenizer

from mortise_common.errors import UnsupportedModelError
from mortise_grammar.added_tokens import is_control
from mortise_grammar.spellings import CONTROL_PREFIX, Mask, Spellings, control_spelling, engine_for

# A byte-level tokenizer writes these bytes as characters from U+0100 on, and every other as itself.
SHIFTED_BYTES = {byte: 0x100 + index for index, byte in enumerate((*range(0x21), *range(0x7F, 0xA1), 0xAD))}
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


@dataclass(frozen=True)
class TokenSet:
    """The ids that the tokenizer defines, which may be fewer than the model has logits for."""

    defined: Mask
    ends: frozenset[int]


class Vocabulary:
    def __init__(self, definition: str, end_tokens: Sequence[int], vocab_size: int) -> None:
        self.definition = definition
        self.size = vocab_size
        self.end_tokens = tuple(end_tokens)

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
        """The added tokens that are markup, whether or not they are marked special. The others are text."""
        return self._tables[1]

    @cached_property
    def spellings(self) -> Spellings:
        spellings = [b"" if CONTROL_PREFIX in spelling else spelling for spelling in self.token_bytes]
        for token in (*self.control_tokens.values(), *self.end_tokens):
            spellings[token] = control_spelling(token)
        return Spellings(spellings, self.end_tokens)

    @cached_property
    def engine(self) -> LLTokenizer:
        """The tokenizer for llguidance. It is made from our spellings, so that the tiers agree about each token."""
        return engine_for(self.spellings.of, self.end_tokens)

    def encode(self, text: str) -> list[int]:
        """Returns ordinary tokens, as the tokenizer would choose them in the middle of a reply."""
        encoder, real_ids = self._encoder
        tokens = [real_ids.get(token, token) for token in encoder.encode(text, add_special_tokens=False).ids]
        faithful = max(tokens, default=0) < self.size and self.spellings.join(tokens) == text.encode()
        return tokens if faithful else self.spellings.cover(text.encode())

    @cached_property
    def _tables(self) -> tuple[list[bytes], dict[str, int]]:
        definition = orjson.loads(self.definition)
        pieces = definition["model"]["vocab"]
        numbered = pieces.items() if isinstance(pieces, dict) else ((row[0], id_) for id_, row in enumerate(pieces))
        decode = _piece_decoder(definition)
        added = [token for token in definition.get("added_tokens") or () if token["id"] < self.size]
        control = {token["content"]: token["id"] for token in added if self._is_control(token)}
        token_bytes = [b""] * self.size
        for piece, token in numbered:
            if token < self.size:
                token_bytes[token] = decode(piece)
        for token in added:
            text = token["content"]
            token_bytes[token["id"]] = text.encode() if text in control else _decode_added(text, decode)
        return token_bytes, control

    @cached_property
    def _encoder(self) -> tuple[Tokenizer, dict[int | None, int]]:
        """The tokenizer without its control tokens, and without the space that some put before a text.

        It numbers the remaining added tokens afresh, so their real ids come with it.
        """
        definition = orjson.loads(self.definition)
        added = [token for token in definition.get("added_tokens") or () if not self._is_control(token)]
        definition |= {"added_tokens": added, "post_processor": None, "truncation": None, "padding": None}
        for step in (*_steps(definition.get("normalizer")), *_steps(definition.get("pre_tokenizer"))):
            if step["type"] == "Prepend":
                step["prepend"] = ""
            elif step["type"] == "Metaspace":
                step.pop("add_prefix_space", None)
                step["prepend_scheme"] = "never"
            elif step["type"] == "ByteLevel":
                step["add_prefix_space"] = False
        trimmed = orjson.dumps(definition)
        del definition  # the tokenizer can then reuse its memory
        encoder = Tokenizer.from_buffer(trimmed)
        return encoder, {encoder.token_to_id(token["content"]): token["id"] for token in added}

    def _is_control(self, token: dict[str, Any]) -> bool:
        return is_control(token) or token["id"] in self.end_tokens


def _steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if component:
        yield component
        for name in ("normalizers", "pretokenizers", "decoders"):
            for step in component.get(name, ()):
                yield from _steps(step)


def _decode_added(text: str, decode: Callable[[str], bytes]) -> bytes:
    """Decodes an added token as a piece, unless it is written as plain text, which a byte-level decoder mangles."""
    decoded = decode(text)
    whole = len(decoded.decode(errors="ignore").encode()) == len(decoded)
    return decoded if whole and len(decoded) >= len(text) else text.encode()


def _piece_decoder(definition: dict[str, Any]) -> Callable[[str], bytes]:
    steps = [*_steps(definition.get("decoder")), *_steps(definition.get("pre_tokenizer"))]
    kinds = {step["type"] for step in steps}
    if "ByteLevel" in kinds:
        unshifted = {character: byte for byte, character in SHIFTED_BYTES.items()}
        return lambda piece: piece.translate(unshifted).encode("latin-1", errors="ignore")
    if not kinds & {"Metaspace", "Replace", "ByteFallback"}:
        raise UnsupportedModelError("the tokenizer is neither byte-level nor SentencePiece, so grammars cannot use it")

    def decode(piece: str) -> bytes:
        fallback = _BYTE_FALLBACK.fullmatch(piece)
        return bytes.fromhex(fallback[1]) if fallback else piece.replace("\u2581", " ").encode()

    return decode
