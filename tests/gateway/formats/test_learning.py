"""Formats that are learned from a chat template, on the stand-ins for their families."""
# ruff: noqa: RUF001 - DeepSeek spells its markers with fullwidth bars

import json
from dataclasses import replace

import pytest

from mortise_common.api.options import Options
from mortise_common.api.tool_format import CustomToolFormat
from mortise_gateway.core.request import PastCall, Tooling
from mortise_gateway.prompts.jinja import compile_template, render
from tests.gateway.formats.families import FAMILIES, chatml, each_argument, sectioned
from tests.gateway.formats.scripted import run
from tests.gateway.formats.support import (
    TOOL_ROUND,
    TOOLS,
    WEATHER,
    describe,
    model_of,
    prompt_text,
    tokenizer_of,
    tool,
)
from tests.gateway.formats.test_grammars import CALLS, Rig
from tests.gateway.messages import text_message

NOTE = tool("note", {"text": {"type": "string"}, "at": {"type": "array"}}, ["text", "at"])
NOTED = [("note", {"text": 'a "b"\nc', "at": [1, {"on": True}]}), ("get", {})]
AT = '[1, {"on": true}]'
# Each family's thought, and then its text and calls.
REPLIES = {
    "glm-4.7": (
        "<think>Hm.</think>",
        f'Wait.<tool_call>note<arg_key>text</arg_key><arg_value>a "b"\nc</arg_value><arg_key>at</arg_key>'
        f"<arg_value>{AT}</arg_value></tool_call><tool_call>get</tool_call>",
    ),
    "gemma-4": (
        "<|channel>thought\nHm.\n<channel|>",
        'Wait.<|tool_call>call:note{at:[1,{on:true}],text:<|"|>a "b"\nc<|"|>}<tool_call|>'
        "<|tool_call>call:get{}<tool_call|>",
    ),
    "deepseek-v3.2": (
        "<think>Hm.</think>",
        'Wait.\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name="note">\n'
        '<｜DSML｜parameter name="text" string="true">a "b"\nc</｜DSML｜parameter>\n'
        f'<｜DSML｜parameter name="at" string="false">{AT}</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        '<｜DSML｜invoke name="get">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    ),
    "kimi-k2": (
        "<think>Hm.</think>",
        "Wait.<|tool_calls_section_begin|><|tool_call_begin|>functions.note:12<|tool_call_argument_begin|>"
        f"{json.dumps(NOTED[0][1])}<|tool_call_end|><|tool_call_begin|>functions.get:13<|tool_call_argument_begin|>{{}}"
        "<|tool_call_end|><|tool_calls_section_end|>",
    ),
    "minimax-m2": (
        "<mm:think>Hm.</mm:think>",
        'Wait.\n<minimax:tool_call>\n<invoke name="note">\n<parameter name="text">a "b"\nc</parameter>\n'
        f'<parameter name="at">{AT}</parameter>\n</invoke>\n<invoke name="get">\n</invoke>\n</minimax:tool_call>',
    ),
    "lfm2": (None, "Wait.<|tool_call_start|>[note(text='a \"b\"\\nc', at=[1, {'on': True}]), get()]<|tool_call_end|>"),
    "olmo-3": (None, f'Wait.<function_calls>note(text="a \\"b\\"\\nc", at={AT})\nget()</function_calls>'),
    "granite-3.1": (
        None,
        "Wait.<tool_call>" + json.dumps([{"name": name, "arguments": arguments} for name, arguments in NOTED]),
    ),
}


@pytest.mark.parametrize("name", REPLIES)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_in_each_familys_form_is_allowed_and_parsed(name, stream, grammars):
    (thought, reply), tools = REPLIES[name], (NOTE, *TOOLS)
    assert Rig(model_of(name), tools, whitespace="flexible").allows(reply)
    fields = {"tooling": Tooling(tools, tools), "stream": stream, "options": Options(stream_arguments=stream)}
    outcome = await run(model_of(name), grammars, filter(None, [thought, reply]), **fields)
    assert (outcome.reasoning, outcome.content) == ("Hm." if thought else "", "Wait.")
    assert [(name, json.loads(arguments)) for name, arguments in outcome.calls] == NOTED
    assert outcome.finish.reason == "tool_calls"


UNSEEN = {
    "an id before the name": sectioned(
        '{"call": "{{ c.id }}", "tool": "{{ f.name }}", "with": {{ f.arguments | tojson }}}'
        '{{ ",\\n" if not loop.last }}',
        "<act>[",
        "]</act>",
    ),
    "numbered calls and typed values": sectioned(
        '<call tool="{{ f.name }}" index="{{ loop.index }}">'
        + each_argument(
            """<arg key="{{ k }}" type="{{ 'string' if v is string else 'boolean' if v is boolean else 'number' """
            """if v is number else 'null' if v is none else 'object' if v is mapping else 'array' }}">V</arg>"""
        )
        + "</call>"
    ),
    "words and a code fence": sectioned("I will use {{ f.name }} with\n```json\n{{ f.arguments | tojson }}\n```\n"),
    "a separator between arguments": sectioned(
        "<use>{{ f.name }}|" + each_argument("<k>{{ k }}</k><v>V</v>{{ ';' if not loop.last }}") + "</use>"
    ),
    "indented": sectioned("<use>{{ {'name': f.name, 'input': f.arguments} | tojson(indent=2) }}</use>"),
}


@pytest.mark.parametrize("template", UNSEEN.values(), ids=UNSEEN)
@pytest.mark.parametrize("required", [False, True])
def test_a_format_that_no_family_has_is_learned(template, required):
    model = model_of("qwen3", template)
    assert (model.tool_format.name, model.fallback_reason) == ("template", None)
    calls = [{"id": "a1", "function": {"name": name, "arguments": arguments}} for name, arguments in CALLS[1:]]
    turn = {"role": "assistant", "content": "", "tool_calls": calls}
    rendered = render(compile_template(template), {"messages": [turn]})
    reply = rendered.removeprefix("<|im_start|>assistant\n").partition("<|im_end|>")[0]
    rig = Rig(model, required=required, whitespace="flexible")
    assert rig.allows(reply)
    assert rig.parse(reply).values == CALLS[1:]
    assert not rig.allows(reply.replace("007", "7"))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("<use>{{ f.arguments | tojson }}{{ f.name }}</use>", "name before its arguments"),
        ("<use>{{ f.name }}:" + each_argument("<k>{{ k }}</k><v>{{ v | e }}</v>") + "</use>", "read back"),
        ("<use>{{ f.name }} " + each_argument("<{{ k }}>V</{{ k }}>") + "</use>", "nor each between tags"),
    ],
    ids=["the name last", "escaped values", "keys as tags"],
)
def test_a_format_that_fails_the_round_trip_is_not_trusted(call, reason, caplog):
    model = model_of("llama-factory", sectioned(call))
    assert model.tool_format.name == "generic"
    assert reason in model.fallback_reason
    assert model.fallback_reason in caplog.text


def test_a_template_without_calls_is_no_cause_for_a_warning(caplog):
    assert model_of("smollm2", "{# no calls #}" + chatml()).fallback_reason == "the chat template renders no calls"
    assert not caplog.text


def test_kimis_ids_name_their_tools_and_count_through_the_conversation():
    prompt = prompt_text(model_of("kimi-k2"), [*TOOL_ROUND, *TOOL_ROUND[1:]], [WEATHER])
    for index, result in enumerate(["sleet", '{"sky"'] * 2):
        assert f"<|tool_call_begin|>functions.get_weather:{index}<" in prompt
        assert f"## Return of functions.get_weather:{index}\n{result}" in prompt


def test_kimis_results_follow_their_calls_where_those_share_an_id():
    calls = text_message("assistant", "", (PastCall("0", "get_weather", "{}"),) * 2)
    results = [text_message("tool", result, call_id="0") for result in ("sleet", "clear")]
    prompt = prompt_text(model_of("kimi-k2"), [TOOL_ROUND[1], calls, *results], [WEATHER])
    assert "## Return of functions.get_weather:0\nsleet" in prompt
    assert "## Return of functions.get_weather:1\nclear" in prompt


def test_granite_is_shown_its_past_calls_and_their_results_in_its_own_form():
    assert prompt_text(model_of("granite-3.1"), TOOL_ROUND[1:4], [WEATHER]).endswith(
        "<|start_of_role|>assistant<|end_of_role|><|tool_call|>"
        '[{"name": "get_weather", "arguments": {"city": "Oslo"}}, '
        '{"name": "get_weather", "arguments": {"city": "Rome"}}]<|end_of_text|>'
        "<|start_of_role|>tool_response<|end_of_role|>sleet<|end_of_text|><|start_of_role|>assistant<|end_of_role|>"
    )


@pytest.mark.parametrize(
    ("name", "markup"),
    [
        ("minimax-m2", '<invoke name="get">'),
        ("minimax-m2", "</parameter>"),
        ("deepseek-v3.2", "</result>"),
        ("olmo-3", "<function_calls>"),
        ("qwen3-coder", "<parameter=x>"),
    ],
)
def test_a_result_cannot_forge_markup_that_is_plain_text(name, markup):
    def count(text):
        messages = [*TOOL_ROUND[:3], replace(TOOL_ROUND[3], parts=(text,)), text_message("user", text)]
        return prompt_text(model_of(name), messages, [WEATHER]).count(markup)

    assert count(markup) == count("plain")


LLAMA_CALL = {"name": "get_weather", "parameters": {"city": "Oslo"}}


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("llama-3.1", json.dumps({"type": "function"} | LLAMA_CALL)),
        ("llama-3.1", json.dumps(LLAMA_CALL, separators=(",", ":"))),
        ("llama-3.1", json.dumps(LLAMA_CALL, indent=4)),
        ("llama-3.1", json.dumps(LLAMA_CALL).replace("parameters", "arguments")),
        ("llama-3.1", "<|python_tag|>" + json.dumps({"type": "function"} | LLAMA_CALL, indent=2)),
        ("qwen3-coder", "<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"),
        ("granite-3.1", "<|tool_call|>" + json.dumps([LLAMA_CALL], indent=2).replace("parameters", "arguments")),
        ("mistral-nemo", '[TOOL_CALLS][{"name": "get_weather", "arguments": {"city": "Oslo"}, "id": "abcDEF123"}]'),
        ("mistral-small-3.2", '[TOOL_CALLS]get_weather[CALL_ID]abcDEF123[ARGS]{"city": "Oslo"}'),
    ],
)
def test_under_auto_a_call_in_another_spelling_is_still_a_call(name, reply):
    rig = Rig(model_of(name), whitespace="flexible")
    assert rig.allows(reply)
    assert (rig.parse(reply).text, rig.parse(reply).values) == ("", [("get_weather", {"city": "Oslo"})])
    assert not rig.allows(reply.replace("city", "town"))


def test_where_tags_name_the_type_a_string_that_may_be_null_has_no_quotes():
    rig = Rig(model_of("deepseek-v3.2"), (tool("note", {"text": {"type": ["string", "null"]}}),))
    for value in ("null", None):
        assert rig.allows(rig.written([("note", {"text": value})]))
        assert rig.parse(rig.written([("note", {"text": value})])).values == [("note", {"text": value})]


def test_a_string_cannot_spell_the_control_token_that_ends_it():
    rig = Rig(model_of("glm-4.7"))
    assert not rig.allows(rig.written([("get_weather", {"city": "a</arg_value>b"})]))


@pytest.mark.parametrize(
    ("fields", "written"),
    [
        ({"notation": "tags", "argument": "<$key>$value</>"}, "<city>Oslo</>"),
        ({"notation": "gemma", "quote": "<q>"}, "{city:<q>Oslo<q>}"),
        ({"notation": "python"}, 'city="Oslo"'),
        ({}, '{"city": "Oslo"}'),
    ],
    ids=["tags", "gemma", "python", "json"],
)
def test_a_described_format_gives_the_prompt_the_grammar_and_the_parser(fields, written):
    layout = {"opening": "<tool_call>", "call": "$index. $name($arguments)", "separator": "\n", "closing": "!"}
    custom = layout | {"trigger": "<tool_call>", "result": "$name_said: $result"} | fields
    model = describe(tokenizer_of(FAMILIES["qwen3"]), chatml(), "<|im_end|>", customToolFormat=custom)
    prompt = prompt_text(model, TOOL_ROUND, [WEATHER])
    assert f"assistant\n<tool_call>0. get_weather({written})\n1. get_weather(" in prompt
    assert "get_weather_said: sleet" in prompt
    assert (model.tool_format.name, model.tool_format.example in prompt) == ("custom", True)
    rig = Rig(model)
    reply = "Wait." + rig.written(CALLS[1:])
    assert rig.allows(reply)
    assert (rig.parse(reply).text, rig.parse(reply).values) == ("Wait.", CALLS[1:])
    assert not rig.allows(reply.replace("007", "7"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"call": "$arguments $name"}, "pattern"),
        ({"trigger": "<other>"}, "must start with trigger"),
        ({"notation": "tags"}, "go together"),
        ({"quote": "'"}, "go together"),
        ({"notation": "python"}, "closing bracket"),
    ],
)
def test_a_description_that_cannot_work_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        CustomToolFormat.model_validate({"call": "<use>$name $arguments"} | fields)
