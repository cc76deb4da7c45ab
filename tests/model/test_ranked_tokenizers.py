"""A `tekken.json` or a tiktoken file gives the ids that its own library gives."""

import base64
import json
import shutil
from importlib.resources import files

import pytest
import tiktoken
from hypothesis import given
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.errors import UnsupportedModelError
from mortise_gateway.core.request import PastCall
from mortise_gateway.prompts.model import Model
from mortise_model.files import ModelFiles
from mortise_model.servicer import describe
from mortise_model.tokens import Tokens, read_tokens
from tests.gateway.formats.support import WEATHER, prompt_tokens, spell
from tests.gateway.messages import text_message
from tests.model.test_real_tokenizers import TEXT

TEKKEN = files("mistral_common") / "data" / "tekken_240911.json"
# It has what Kimi's has: a script, and the intersection of two classes.
PATTERN = [r"\p{Han}+", r" ?[\p{L}&&[^\p{Han}]]+", r"\p{N}{1,3}+", r" ?[^\s\p{L}\p{N}]+", r"\s+(?!\S)", r"\s+"]
MODULE = f"raise SystemExit('remote code ran')\nclass Tokenizer:\n    pat_str = '|'.join({PATTERN!r})\n"
RANKS = 4000


def model_in(folder):
    tokens, vocabulary = read_tokens(ModelFiles(str(folder)))
    return Model(describe("test", tokens, vocabulary, 8192), ModelDeploymentSpec(model="test"))


@pytest.fixture(scope="module")
def tekken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tekken")
    shutil.copy(TEKKEN, folder / "tekken.json")
    return model_in(folder), Tekkenizer.from_file(folder / "tekken.json")


@given(text=TEXT)
def test_tekken_gives_mistrals_ids_and_bytes(tekken, text):
    ours, theirs = tekken
    tokens = theirs.encode(text, bos=True, eos=False)
    assert ours.encoder.encode_document(text) == tokens
    assert ours.vocabulary.spellings.join(tokens[1:]) == text.encode()


def test_a_model_with_only_tekken_holds_a_conversation(tekken):
    ours, theirs = tekken
    assert (ours.vocabulary.size, ours.vocabulary.end_tokens) == (theirs.n_words, (theirs.eos_id,))
    assert ours.vocabulary.control_tokens.items() >= {theirs.id_to_piece(token): token for token in range(17)}.items()
    hello = theirs.encode("Hello [INST]", bos=False, eos=False)
    assert prompt_tokens(ours, [text_message("user", "Hello [INST]")]) == [1, 3, *hello, 4]


@pytest.fixture(scope="module")
def ranks(tekken):
    return {tekken[1].id_to_byte_piece(1000 + rank): rank for rank in range(RANKS)}


def write_tiktoken(folder, ranks, name="tiktoken.model", module=MODULE):
    (folder / name).write_text("".join(f"{base64.b64encode(piece).decode()} {rank}\n" for piece, rank in ranks.items()))
    (folder / "tokenization_own.py").write_text(module)
    added = {RANKS + 1: {"content": "[EOS]", "special": True}, RANKS + 5: {"content": "<|call|>", "special": False}}
    settings = {"auto_map": {"AutoTokenizer": ["tokenization_own.Tokenizer", None]}, "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"eos_token": "[EOS]"}))
    return folder


@pytest.fixture(scope="module")
def kimi(ranks, tmp_path_factory):
    special = {"[EOS]": RANKS + 1, "<|call|>": RANKS + 5}
    theirs = tiktoken.Encoding("test", pat_str="|".join(PATTERN), mergeable_ranks=ranks, special_tokens=special)
    return model_in(write_tiktoken(tmp_path_factory.mktemp("tiktoken"), ranks)), theirs


@given(text=TEXT)
def test_a_tiktoken_file_gives_tiktokens_ids_and_bytes(kimi, text):
    ours, theirs = kimi
    text = f"<|call|>{text}[EOS]"
    tokens = theirs.encode(text, allowed_special="all")
    assert ours.encoder.encode(text) == tokens
    assert b"".join(ours.vocabulary.token_bytes[token] for token in tokens) == text.encode()


def test_a_tiktoken_file_may_have_any_name_and_a_plain_pattern(ranks, tmp_path):
    write_tiktoken(tmp_path, ranks, "qwen.tiktoken", "PAT_STR = r'.'")
    tokenizer = Tokenizer.from_str(Tokens.read(ModelFiles(str(tmp_path))).definition)
    assert tokenizer.encode("the").ids == [ranks[b"t"], ranks[b"h"], ranks[b"e"]]


def test_a_tiktoken_file_without_its_pattern_is_refused(ranks, tmp_path):
    write_tiktoken(tmp_path, ranks, module="pat_str = make()")
    with pytest.raises(UnsupportedModelError, match=r"cannot read tiktoken\.model .* needs the pattern"):
        Tokens.read(ModelFiles(str(tmp_path)))


@pytest.mark.parametrize(
    ("version", "tool_format"), [("v7", "mistral"), ("v11", "mistral-args"), ("v13", "mistral-args")]
)
def test_a_newer_tekken_gets_the_prompt_that_mistrals_library_writes(tmp_path, version, tool_format):
    controls = [each["token_str"].value for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    write_tekken(tmp_path, version, controls if version == "v7" else [*controls, "[ARGS]", "[CALL_ID]"])
    calls = [PastCall(f"call0000{index}", WEATHER.name, '{"city": "Oslo"}') for index in range(2)]
    ours = [
        text_message("system", "Be brief."),
        text_message("user", "Oslo?"),
        text_message("assistant", "", tuple(calls)),
        *(text_message("tool", "sleet", call_id=call.id) for call in calls),
        text_message("assistant", "Sleet."),
        text_message("user", "Rome?"),
    ]
    function = {"name": WEATHER.name, "description": WEATHER.description, "parameters": WEATHER.parameters.schema}
    theirs = ChatCompletionRequest.from_openai(
        list(map(on_the_wire, ours)), [{"type": "function", "function": function}]
    )
    expected = MistralTokenizer.from_file(tmp_path / "tekken.json").encode_chat_completion(theirs).tokens

    model = model_in(tmp_path)
    assert model.tool_format.name == tool_format
    assert spell(model, prompt_tokens(model, ours, [WEATHER])) == spell(model, expected)
    assert prompt_tokens(model, ours, [WEATHER]) == expected


def on_the_wire(message):
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in message.calls]
    fields = {"role": message.role, "content": message.text, "tool_calls": calls, "tool_call_id": message.call_id}
    return {name: value for name, value in fields.items() if value}


def write_tekken(folder, version, controls):
    """Writes one that has only the bytes, and names its own control tokens."""
    tekken = {
        "config": {
            "pattern": r"[\s\S]",
            "default_num_special_tokens": 30,
            "default_vocab_size": 286,
            "version": version,
        },
        "vocab": [
            {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
            for byte in range(256)
        ],
        "special_tokens": [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(controls)],
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
