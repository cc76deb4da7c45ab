"""Remembering the tokens of turns changes no token, and tells one tenant nothing of another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from mortise_gateway.prompts.encoder import PromptEncoder
from mortise_gateway.prompts.token_cache import TokenCache

CONTROLS = [
    AddedToken("<plain>", normalized=False, special=True),
    AddedToken("<left>", lstrip=True, normalized=False, special=True),
    AddedToken("<right>", rstrip=True, normalized=False, special=True),
    AddedToken("<late>", normalized=True),
]
# Each treats the start of a text, or its ends, unlike the middle.
PIPELINES = {
    "metaspace at the start": (None, pre_tokenizers.Metaspace(prepend_scheme="first")),
    "metaspace everywhere": (None, pre_tokenizers.Metaspace(prepend_scheme="always")),
    "byte level with a space": (None, pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "stripped": (normalizers.Strip(), None),
}


@pytest.fixture(scope="module", params=PIPELINES)
def pair(request):
    pieces = ["a", "b", " ", "▁", "Ġ", "ab", "▁a", "Ġa"]
    merges = [("a", "b"), ("▁", "a"), ("Ġ", "a")]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    tokenizer.normalizer, tokenizer.pre_tokenizer = PIPELINES[request.param]
    tokenizer.add_tokens(CONTROLS)
    return tokenizer, PromptEncoder(tokenizer.to_str())


@given(st.lists(st.sampled_from(["a", "b", " ", *map(str, CONTROLS)]), max_size=12).map("".join))
def test_a_prompt_in_pieces_has_the_tokens_of_the_whole(pair, text):
    tokenizer, encoder = pair
    assert encoder.encode(text) == encoder.encode(text) == tokenizer.encode(text, add_special_tokens=False).ids


def test_only_what_is_new_to_the_tenant_is_tokenised():
    seen = []

    def tokenise(pieces):
        seen.append(pieces)
        return [list(piece.encode()) for piece in pieces]

    cache = TokenCache(tokenise)
    assert cache.encode(["system", "one", "one"], "ours") == list(b"systemoneone")
    assert cache.encode(["system", "two"], "ours") == list(b"systemtwo")
    assert cache.encode(["system", "two"], "theirs") == list(b"systemtwo")
    assert seen == [["system", "one"], ["two"], ["system", "two"]]


def test_a_piece_larger_than_the_cache_is_still_encoded():
    assert len(TokenCache(lambda _: [[7] * 2**22]).encode(["long"], "")) == 2**22
