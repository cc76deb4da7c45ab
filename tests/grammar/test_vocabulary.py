import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from mortise_common.errors import UnsupportedModelError
from mortise_grammar.vocabulary import Vocabulary
from tests.gateway.formats.mistral import v3_tokenizer
from tests.grammar.support import byte_level, sentencepiece

TEXT = st.text(st.sampled_from([*' \nab1{"é語🦜\u2581']) | st.characters(min_codepoint=32, max_codepoint=0xD7FF))


@pytest.mark.parametrize("load", [byte_level, sentencepiece])
@given(text=TEXT)
def test_encoding_spells_exactly_the_text(load, text):
    vocabulary = load()
    assert vocabulary.spellings.join(vocabulary.encode(text)) == text.encode()


@pytest.mark.parametrize("load", [byte_level, sentencepiece])
@given(text=TEXT)
def test_a_cover_starts_with_the_longest_token(load, text):
    spellings, data = load().spellings, f"the{text}".encode()
    tokens = spellings.cover(data)
    assert spellings.join(tokens) == data
    assert not any(data.startswith(spellings.of[token]) for token in spellings.extending(spellings.of[tokens[0]]))


def test_a_legacy_sentencepiece_conversion_adds_no_space_either():
    legacy = Vocabulary(v3_tokenizer(legacy=True).to_str(), [2], 32768)
    assert [legacy.token_bytes[token] for token in legacy.encode("name is")] == [b"name", b" is"]


def test_the_digest_covers_the_end_tokens_and_the_size():
    settings = [([1], 10), ([2], 10), ([1], 11)]
    assert len({Vocabulary("{}", *setting).digest for setting in settings}) == 3


def test_a_tokenizer_of_another_kind_is_refused():
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##a": 2}))
    tokenizer.decoder = decoders.WordPiece()
    with pytest.raises(UnsupportedModelError):
        Vocabulary(tokenizer.to_str(), [0], 3).encode("a")
