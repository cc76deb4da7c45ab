"""The client gets the answer that the model meant, whole, or the model is asked again."""

import json
import time
from contextlib import suppress

import pytest

from mortise_gateway.backends.upstream import answers
from tests.support.contract import choices_of, error_of, events_of
from tests.upstreams.fakes import Failure, Reply
from tests.upstreams.test_distrust import PAY, both_ways, paying

OBJECT = {"response_format": {"type": "json_object"}}
NUMBERS = {"guided_json": {"type": "array", "items": {"type": "integer"}}}
YES_OR_NO = {"guided_choice": ["yes", "no"]}
INTEGER = {"guided_json": {"type": "integer"}}


@both_ways
@pytest.mark.parametrize(
    ("model", "fields", "text"),
    [
        ("openai", OBJECT, '{"tip": "An empty dict is written `{}` in Python."}'),
        ("plain", OBJECT, '{"tip": "An empty dict is written `{}` in Python."}'),
        ("plain", OBJECT, '{"tip": "Write ```json\\n{}\\n``` there."}'),
        ("vllm", {"guided_json": {"items": {"type": "string"}}}, '["use `[]` for a list", "b"]'),
        ("plain", {"guided_json": {"type": ["object", "null"]}}, '{"tip": "It returns `null` on a miss."}'),
        ("plain", {"guided_json": {"required": ["tip"]}}, '{"tip": "Exit status `0` is success."}'),
        ("vllm", {"guided_regex": "[^0-9]+"}, "```\nls\n```"),
    ],
)
def test_a_reply_that_is_the_answer_is_unchanged(gateway, fakes, model, fields, text, stream):
    fakes.script(text)
    [choice] = choices_of(gateway.chat(model=model, stream=stream, **fields))
    assert (choice.content, choice.finish) == (text, "stop")


@pytest.mark.parametrize(
    ("fields", "text", "answer"),
    [
        (YES_OR_NO, "One might say `yes`.\n```\nno\n```", "no"),
        (YES_OR_NO, "`no`", "no"),
        ({"guided_regex": "[^0-9]+"}, "```text\nhello there\n```", "hello there"),
        ({"guided_grammar": "root ::= [^,]+"}, "```\nhello\n```", "hello"),
        (NUMBERS, "As the source says [1], the primes are:\n```json\n[2, 3, 5]\n```", "[2, 3, 5]"),
        (NUMBERS, "The primes are: [2, 3, 5].", "[2, 3, 5]"),
        (OBJECT, 'The screen [15" wide] is:\n```json\n{"a": 1}\n```', '{"a": 1}'),
    ],
)
def test_the_one_clear_answer_is_taken(gateway, fakes, fields, text, answer):
    fakes.script(text)
    assert (choices_of(gateway.chat(model="plain", **fields))[0].content, len(fakes.requests)) == (answer, 1)


@pytest.mark.parametrize(
    ("fields", "text", "answer"),
    [
        (YES_OR_NO, "It is not `yes`; the answer is no.", "no"),
        (YES_OR_NO, "Not this:\n```\nyes\n```\nbut this:\n```\nno\n```", "no"),
        (NUMBERS, "As the source says [1], the primes are [2, 3, 5].", "[2, 3, 5]"),
        (NUMBERS, "The source [1] does not list them.", "[2, 3, 5]"),
        (NUMBERS, '{"primes": [2, 3], "more": "no"}', "[2, 3, 5]"),
        (OBJECT, 'First {"a": 1}, or rather {"a": 2}.', '{"a": 2}'),
        (OBJECT, '{"outer": {"a": 1}, "broken": ', '{"a": 2}'),
        (OBJECT, '{"end": "}", "tip": "Write\n```json\n{}\n```\nthere."}', '{"a": 2}'),
        (INTEGER, "Not `1` but 2.", "2"),
    ],
)
def test_a_reply_with_no_clear_answer_is_asked_for_again(gateway, fakes, fields, text, answer):
    fakes.script(text, answer)
    assert (choices_of(gateway.chat(model="plain", **fields))[0].content, len(fakes.requests)) == (answer, 2)


@both_ways
@pytest.mark.parametrize("reason", ["length", "max_tokens", "MAX_TOKENS"])
def test_a_cut_reply_says_so_whatever_the_upstream_calls_it(gateway, fakes, reason, stream):
    fakes.script(Reply("12", finish=reason))
    assert choices_of(gateway.chat(model="plain", stream=stream, **INTEGER))[0].finish == "length"


@pytest.mark.parametrize("reason", ["cancelled", "insufficient_system_resource"])
def test_an_unknown_finish_reason_is_a_failure(gateway, fakes, reason):
    fakes.script(*[Reply("12", finish=reason)] * 2)
    assert reason in error_of(gateway.chat(model="plain", **INTEGER), 502)["message"]
    assert reason in events_of(gateway.chat(model="plain", stream=True))[-1]["error"]["message"]


@both_ways
def test_text_before_an_invalid_call_is_kept_streamed_or_not(gateway, fakes, stream):
    fakes.script(paying('"two"', content="Paying now."), "I cannot pay.")
    [choice] = choices_of(gateway.chat(model="openai", tools=[PAY], stream=stream))
    assert (choice.content, choice.calls, choice.finish) == ("Paying now.\n\nI cannot pay.", [], "stop")


@both_ways
def test_arguments_that_come_as_an_object_keep_their_digits(gateway, fakes, stream):
    arguments = '{"amount": 1.234567890123456789}'
    message = {"tool_calls": [{"function": {"name": "pay", "arguments": "?"}}]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    body = body.replace('"?"', arguments)
    fakes.script(
        Failure(200, f"data: {body}\n\n", {"content-type": "text/event-stream"}) if stream else Failure(200, body)
    )
    tool = {"type": "function", "function": {"name": "pay", "parameters": {"properties": {"amount": {}}}}}
    assert choices_of(gateway.chat(model="openai", tools=[tool], stream=stream))[0].calls[0].arguments == arguments


@pytest.mark.parametrize(
    "text",
    ["`" * 50_000 + "a" * 50_000, "`a" * 50_000, "```\n" * 25_000, "[" * 100_000, " " * 100_000 + "a"],
    ids=["one fence", "spans", "many fences", "brackets", "spaces"],
)
def test_finding_an_answer_takes_little_time_whatever_the_reply(text):
    began = time.thread_time()
    with suppress(answers.UnclearAnswerError):
        answers.json_in(text)
    answers.readings(text, fenced=False, backticks=False)
    answers.unfenced(text)
    assert time.thread_time() - began < 0.1
