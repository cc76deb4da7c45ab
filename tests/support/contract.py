"""Reads a reply as a client would, and holds it to what its request asked for. It shares no code with the server."""

import json
import re
from dataclasses import dataclass, field

import jsonschema


@dataclass
class Call:
    name: str = ""
    arguments: str = ""
    id: str = ""


@dataclass
class Choice:
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def events_of(response):
    """The chunks of a stream, or the one body of a buffered reply."""
    assert response.status_code == 200, response.text
    if not response.headers["content-type"].startswith("text/event-stream"):
        return [strict_json(response.text)]
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]
    return [strict_json(line) for line in lines if line != "[DONE]"]


def choices_of(response):
    events = events_of(response)
    assert not [event for event in events if event.get("error")]
    choices = _read_response(events) if response.url.path.endswith("/responses") else _read_choices(events)
    assert choices
    assert all(choice.finish for choice in choices)
    return choices


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def assert_fits(text, schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind(schema, format_checker=kind.FORMAT_CHECKER).validate(strict_json(text))


def assert_contract(body, choice):
    """Every call handed over is whole and valid, and a reply that is not cut short obeys the request."""
    _assert_valid_calls(body, choice)
    _assert_tool_choice(body, choice)
    if choice.finish != "length" and not choice.calls:
        _assert_valid_content(body, choice.content)


def _read_choices(events):
    """Joins chunks as the OpenAI SDK does: every string in a delta is appended."""
    choices = {}
    for part in (part for event in events for part in event["choices"]):
        choice = choices.setdefault(part["index"], Choice())
        message = part.get("message") or part.get("delta") or {}
        choice.content += message.get("content") or part.get("text") or ""
        choice.finish = part.get("finish_reason") or choice.finish
        legacy = message.get("function_call")
        calls = [{"index": 0, "function": legacy}] if legacy else message.get("tool_calls") or []
        for position, piece in enumerate(calls):
            index = position if "message" in part else piece["index"]
            if index == len(choice.calls):
                choice.calls.append(Call(id="legacy" if legacy else ""))
            call, function = choice.calls[index], _definition(piece)
            call.id += piece.get("id") or ""
            call.name += function.get("name") or ""
            call.arguments += function.get("arguments") or function.get("input") or ""
    return [choices[index] for index in range(len(choices))]


def _read_response(events):
    response, choice = events[-1].get("response", events[-1]), Choice()
    for item in response["output"]:
        if item["type"] == "message":
            choice.content += "".join(part["text"] for part in item["content"])
        elif item["type"] in ("function_call", "custom_tool_call"):
            choice.calls.append(Call(item["name"], item.get("arguments", item.get("input")), item["call_id"]))
    choice.finish = {"completed": "tool_calls" if choice.calls else "stop", "incomplete": "length"}[response["status"]]
    return [choice]


def _definition(tool):
    """Chat Completions nests a tool's fields under its type; Responses does not."""
    return tool.get("function") or tool.get("custom") or tool


def _assert_valid_calls(body, choice):
    tools = {tool["name"]: tool for tool in map(_definition, body.get("tools") or body.get("functions") or [])}
    assert len({call.id for call in choice.calls if call.id}) == len(choice.calls)
    for call in choice.calls:
        if form := tools[call.name].get("format"):
            grammar = form.get("grammar", form)
            assert grammar.get("syntax") != "regex" or re.fullmatch(grammar["definition"], call.arguments)
        else:
            assert_fits(call.arguments, tools[call.name].get("parameters") or {"type": "object"})


def _assert_tool_choice(body, choice):
    mode, names = body.get("tool_choice") or "auto", None
    if isinstance(mode, dict) and mode["type"] == "allowed_tools":
        subset = mode.get("allowed_tools", mode)
        mode, names = subset["mode"], {_definition(tool)["name"] for tool in subset["tools"]}
    elif isinstance(mode, dict):
        mode, names = "required", {_definition(mode)["name"]}
    called = [call.name for call in choice.calls]
    assert mode != "none" or not called
    assert mode != "required" or called or choice.finish == "length"
    assert names is None or set(called) <= names
    assert body.get("parallel_tool_calls") is not False or len(called) <= 1


def _assert_valid_content(body, text):
    form = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    guided = {key.removeprefix("guided_"): value for key, value in body.items() if key.startswith("guided_")}
    guided |= body.get("structured_outputs") or {}
    if form.get("type") == "regex":
        guided["regex"] = form["value"]
    elif form.get("type") in ("json", "json_object", "json_schema"):
        guided["json"] = form.get("json_schema", form).get("schema") or form.get("value") or {"type": "object"}
    if schema := guided.get("json"):
        assert_fits(text, json.loads(schema) if isinstance(schema, str) else schema)
    assert "regex" not in guided or re.fullmatch(guided["regex"], text)
    assert "choice" not in guided or text in guided["choice"]
