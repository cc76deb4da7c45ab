"""Tokenises prompts so that control tokens come from templates alone, never from what a client wrote.

Before a template sees a client's string, every character that could begin a control token is replaced by a secret
stand-in. Whole tokens would not do: a template that deletes or joins text can make one out of parts. In the rendered
prompt, the control tokens that remain are swapped for secret aliases, which are all that this tokenizer knows them by.
Then the stand-ins are turned back, and the prompt is cut only where the tokenizer itself would cut it, so ordinary text
gets its ordinary ids.
"""

import math
import re
import secrets
from collections.abc import Collection, Mapping
from itertools import chain, groupby, pairwise, takewhile
from operator import itemgetter
from os.path import commonprefix
from typing import Any

import orjson
from tokenizers import AddedToken, Tokenizer

from mortise_gateway.prompts.token_cache import TokenCache
from mortise_grammar.added_tokens import is_control, looks_like_markup

_FIRST_WORD = re.compile(r"(\s*+)[^\w\s]{0,64}+(\w{1,256})")
_WORD_END = re.compile(r"(?<=\w)\s")
# In characters: how much is tokenised at once, and how much of the text before it goes along as its context.
_CHUNK, _OVERLAP = 2**15, 2**9
# The word joiner, and the invisible operators. Each shows as nothing, but is tokens that real markup lacks.
_JOINERS = "\u2060\u2061\u2062\u2063\u2064"
_NOTHING = "(?!)"


class PromptEncoder:
    def __init__(self, definition: str, templates: str = "") -> None:
        """A token that would be text, such as `<code>`, is guarded too if the source of the `templates` names it."""
        parts = orjson.loads(definition)
        added = parts["added_tokens"]
        controls = [token["content"] for token in added if is_control(token) or _is_named(token["content"], templates)]
        self.special_ids = frozenset(token["id"] for token in added if token["special"])
        self.controls = frozenset(controls)
        self._aliases = {text: _secret() for text in controls}
        self._controls = _any_of(controls)
        # The others reach back into the text before them, or are only found once it has all been normalised.
        self._cuts = {token["content"] for token in added if not token["lstrip"] and not token["normalized"]}
        self._cache = TokenCache(self._tokenise)

        self._stand_ins = {text[0]: _secret() for text in controls}
        # A template compares client strings with words of its own, so a letter is replaced only where it has to be.
        initials = {
            f"{text[0]}(?={re.escape(text[1:])})" if text[0].isalnum() else re.escape(text[0]) for text in controls
        }
        self._initials = re.compile("|".join(initials) or _NOTHING)
        # A template that writes `<{{ key }}>` supplies the brackets itself.
        self._words = {match[2] for text in controls if (match := _FIRST_WORD.match(text))}
        self._signs = [initial for initial in self._stand_ins if not initial.isalnum()]
        self._stand_ins[""] = _secret()
        # Stands in for the invisible character that breaks up a tool format's markup in a client's text.
        self.joiner = _secret()

        _hide_in_model(parts["model"], self._aliases)
        self._tokenizer = Tokenizer.from_buffer(
            orjson.dumps(parts | {"added_tokens": [], "truncation": None, "padding": None})
        )
        names = {token["id"]: self._aliases.get(token["content"], token["content"]) for token in added}
        self._tokenizer.add_tokens([_renamed(token, names[token["id"]]) for token in added])
        self._real_ids = {self._tokenizer.token_to_id(name): real for real, name in names.items()}

        wrapped = self._tokenizer.encode("a", add_special_tokens=True)
        self._start_ids: list[int] = wrapped.ids[: sum(takewhile(bool, wrapped.special_tokens_mask))]

    def protect(self, text: str) -> str:
        """Returns the text with nothing in it that could become a control token."""
        protected = self._initials.sub(lambda match: self._stand_ins[match.group()], text)
        if (first := _FIRST_WORD.match(text)) and first[2] in self._words:
            return first[1] + self._stand_ins[""] + protected[first.end(1) :]
        return protected

    def protected_length(self, text: str) -> int:
        """Estimates the length of `protect(text)`, without making it."""
        return len(text) + len(self.joiner) * sum(text.count(sign) for sign in self._signs)

    def joiner_in(self, rendered: str) -> str:
        """Returns the character that `joiner` becomes in this prompt, or nothing if the prompt has no joiner.

        It is one that the client has not written, so it can be taken out of the reply.
        """
        if self.joiner not in rendered:
            return ""
        return next((each for each in _JOINERS if each not in rendered), _JOINERS[0])

    def restore(self, text: str) -> str:
        """Turns the stand-ins back into what the client wrote."""
        text = text.replace(self.joiner, "")
        for character, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, character)
        return text

    def encode(self, rendered: str, salt: str = "", most: float = math.inf) -> list[int]:
        """Returns the prompt's tokens. If there are more than `most`, the first may be missing, but more are left.

        A tokenizer takes up to a kilobyte for each character, so a long prompt is given to it in chunks, from the end.
        """
        text = rendered.replace(self.joiner, self.joiner_in(rendered))
        tokens: list[int] = []
        end = len(text)
        for near in range((end - 2 * _OVERLAP) // _CHUNK * _CHUNK, 0, -_CHUNK):
            if (cut := self._stable_cut(text, near, salt)) and (chunk := self._tokens_after(text, cut, end, salt)):
                tokens[:0], end = chunk, cut
            if len(tokens) > most:
                return tokens
        return self._encode_turns(text[:end], salt) + tokens

    def encode_document(self, rendered: str, salt: str = "", most: float = math.inf) -> list[int]:
        """Encodes a raw prompt, after the tokens that the tokenizer starts a document with, unless it has them."""
        ids = self.encode(rendered, salt, most)
        return ids if ids[: len(self._start_ids)] == self._start_ids else self._start_ids + ids

    def _stable_cut(self, text: str, near: int, salt: str) -> int | None:
        """Finds a place soon after `near` that no token spans. The end of a word is tried first."""
        word_ends = (match.start() for match in _WORD_END.finditer(text, near, near + _OVERLAP))
        places = chain(word_ends, range(near, near + _OVERLAP))
        return next((cut for cut in places if self._tokens_after(text, cut, cut + _OVERLAP, salt)), None)

    def _tokens_after(self, text: str, cut: int, end: int, salt: str) -> list[int]:
        """Returns the tokens from `cut` to `end` as they are after the text before, or none if a token spans `cut`."""
        before, both = (self._encode_turns(text[cut - _OVERLAP : stop], salt) for stop in (cut, end))
        return both[len(before) :] if both[: len(before)] == before else []

    def _encode_turns(self, text: str, salt: str) -> list[int]:
        cuts = (match.start() for match in self._controls.finditer(text) if match.group() in self._cuts)
        pieces = [text[start:end] for start, end in pairwise([0, *cuts, len(text)]) if start < end]
        return self._cache.encode(pieces, salt)

    def _tokenise(self, pieces: list[str]) -> list[list[int]]:
        texts = [self.restore(self._controls.sub(lambda match: self._aliases[match.group()], each)) for each in pieces]
        # The batch call releases the GIL, and skips the offsets.
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [[self._real_ids.get(token, token) for token in encoding.ids] for encoding in encodings]


def _secret() -> str:
    """Makes a stand-in that survives JSON, `repr`, case filters and normalisers, and cannot overlap another."""
    return f"~{secrets.randbits(64)}^"


def _is_named(text: str, templates: str) -> bool:
    return looks_like_markup(text) and text in templates


def _any_of(texts: Collection[str]) -> re.Pattern[str]:
    return re.compile(_longest_of(texts) if texts else _NOTHING)


def _longest_of(texts: Collection[str]) -> str:
    """Writes a pattern in the shape of a trie. Gemma has 6,000 control tokens, too many to try one after another."""
    branches = []
    for _, alike in groupby(sorted(filter(None, texts)), key=itemgetter(0)):
        group = list(alike)
        shared = commonprefix(group)  # noqa: RUF071, as these are not paths
        branches.append(re.escape(shared) + _longest_of([text.removeprefix(shared) for text in group]))
    return f"(?:{'|'.join(branches)}){'?' if '' in texts else ''}" if branches else ""


def _hide_in_model(model: dict[str, Any], aliases: Mapping[str, str]) -> None:
    """Renames the control tokens that are also pieces of the vocabulary, which plain text could otherwise reach."""
    pieces = model["vocab"]
    if isinstance(pieces, list):
        model["vocab"] = [(aliases.get(piece, piece), score) for piece, score in pieces]
        return
    # A single character has no other spelling.
    hidden = {text for text in aliases if text in pieces and len(text) > 1}
    pieces |= {aliases[text]: pieces.pop(text) for text in hidden}
    if model.get("unk_token") in hidden:
        model["unk_token"] = aliases[model["unk_token"]]
    if hidden and "merges" in model:
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [pair for pair in pairs if hidden.isdisjoint([*pair, "".join(pair)])]


def _renamed(token: dict[str, Any], name: str) -> AddedToken:
    return AddedToken(name, lstrip=token["lstrip"], rstrip=token["rstrip"], normalized=token["normalized"])
