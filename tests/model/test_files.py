"""What is read from a model's folder, and what is said of one that lacks something."""

import json

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from mortise_common.errors import ModelNotFoundError, UnsupportedModelError
from mortise_model.files import ModelFiles, open_files
from mortise_model.templates import join_templates
from mortise_model.tokens import Tokens, read_tokens
from tests.gateway.formats.support import TOOL_ROUND, WEATHER, describe, prompt_text
from tests.gateway.messages import text_message
from tests.support.tokenizers import byte_tokenizer

END = "<|end|>"
TOKENIZER = byte_tokenizer([END, "<tool_call>", "</tool_call>"])
PLAIN = "\n{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}\n  "
TOOL_USE = """\
{% macro named(function) %}{{ prefix }}{{ function.name }}{% endmacro %}
{% set prefix = "use " %}
{% for tool in tools %}{{ named(tool.function) }}
{% endfor %}
{% for message in messages %}{{ message.role }}> {{ message.content }}
{% for call in message.tool_calls %}{{ '\n' if not loop.first }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}
{% endfor %}assistant>
"""
NAMED = [{"name": "tool_use", "template": TOOL_USE}, {"name": "default", "template": PLAIN}]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(folder)


@pytest.fixture
def read(tmp_path):
    write(tmp_path, {"tokenizer.json": TOKENIZER.to_str(), "special_tokens_map.json": {"eos_token": END}})
    return lambda files: Tokens.read(ModelFiles(write(tmp_path, files)))


def test_each_place_of_a_template_overrides_the_one_before(read):
    assert read({}).chat_template == ""
    assert read({"chat_template.json": {"chat_template": "processor's"}}).chat_template == "processor's"
    assert read({"tokenizer_config.json": {"chat_template": "tokenizer's"}}).chat_template == "tokenizer's"
    assert read({"chat_template.jinja": "own file"}).chat_template == "own file"


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"chat_template": NAMED}},
        {"chat_template.jinja": PLAIN, "additional_chat_templates/tool_use.jinja": TOOL_USE},
    ],
)
def test_the_tool_use_template_is_taken_when_there_are_tools(read, tmp_path, files):
    tokens = read(files)
    model = describe(TOKENIZER, join_templates(tokens.chat_template, tokens.tool_use_template), END)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    hello, tools = [{"role": "user", "content": "Hi"}], [{"type": "function", "function": {"name": WEATHER.name}}]

    assert model.tool_format.name == "hermes"
    assert prompt_text(model, [text_message("user", "Hi")]) == theirs.apply_chat_template(hello, tokenize=False)
    with_tools = theirs.apply_chat_template(hello, tools, tokenize=False)
    assert prompt_text(model, [text_message("user", "Hi")], [WEATHER]) == with_tools
    assert '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}' in prompt_text(model, TOOL_ROUND)


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ({"vocab_size": 300}, 300),
        ({"padded_vocab_size": 301}, 301),
        ({"vocab_size": 5, "text_config": {"vocab_size": 302}}, 302),
        ({"vocab_size": 303, "text_config": {"hidden_size": 8}}, 303),
        ({"llm_config": {"vocab_size": 304}}, 304),
        ({"thinker_config": {"text_config": {"vocab_size": 305}}}, 305),
        ({"text_config": {"hidden_size": 8}}, 259),
    ],
)
def test_the_size_is_the_language_models_or_else_the_tokenizers(read, tmp_path, config, size):
    read({"config.json": config})
    assert read_tokens(ModelFiles(str(tmp_path)))[1].size == size


def test_a_nested_config_names_end_tokens_too(read):
    config = {"eos_token_id": 1, "text_config": {"eos_token_id": [2]}}
    assert read({"config.json": config}).token_set.ends == {
        1,
        2,
        256,
    }


def test_the_valid_sampling_defaults_are_read(read, caplog):
    assert read({}).sampling_defaults == {}
    config = {"temperature": 0.7, "top_p": 8, "top_k": -1, "min_p": None, "repetition_penalty": 1.05, "max_length": 20}
    defaults = read({"generation_config.json": config}).sampling_defaults
    assert defaults == {"temperature": 0.7, "top_k": 0, "repetition_penalty": 1.05}
    assert "Ignoring top_p in generation_config.json" in caplog.text


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ({}, ModelNotFoundError, "has no config.json$"),
        ({"q4.gguf": ""}, ModelNotFoundError, "only GGUF: .*llama-server"),
        ({"adapter_config.json": {}}, ModelNotFoundError, "is an adapter"),
        ({"params.json": {}, "tekken.json": {}}, ModelNotFoundError, "params.json: run `vllm serve /"),
        ({"config.json": {}}, UnsupportedModelError, "no tokenizer.json, tekken.json or tiktoken file$"),
        ({"config.json": {}, "tokenizer.model": ""}, UnsupportedModelError, "only tokenizer.model: .*save_pretrained"),
        ({"config.json": {}, "tekken.json": {}}, UnsupportedModelError, "cannot read tekken.json .* lacks 'config'"),
        ({"config.json": {}, "tiktoken.model": "? 0"}, UnsupportedModelError, "cannot read tiktoken.model"),
    ],
)
def test_what_is_missing_is_said_in_one_line(tmp_path, files, error, message):
    with pytest.raises(error, match=message) as caught:
        read_tokens(open_files(write(tmp_path, files), None))
    assert "\n" not in str(caught.value)


def test_a_template_that_is_no_text_is_refused(read):
    with pytest.raises(UnsupportedModelError, match=r"chat_template in chat_template\.json"):
        read({"chat_template.json": {"chat_template": [{"name": "default"}]}})


def test_a_tokenizer_that_grammars_cannot_use_is_refused_with_the_models_name(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1}))
    folder = write(tmp_path, {"config.json": {"eos_token_id": 0}, "tokenizer.json": tokenizer.to_str()})
    with pytest.raises(UnsupportedModelError, match=f"cannot use the tokenizer of {folder}: .* neither byte-level"):
        read_tokens(ModelFiles(folder))
