"""The workloads with long prompts: an agent's loop over twenty tools, and a prefill of text that no cache holds.

An agent's history is scripted, so that every server gets the same conversation whatever it replied.
"""

import json
import random

from orders import Workload, conversation, formatted

TURNS = 6
_SYSTEM = "You are the back-office agent of a mail-order shop. Answer each message with one call of a tool."
_RECORDS = ["order", "parcel", "invoice", "refund", "ticket"]
_TEXT = {"type": "string", "maxLength": 30}
# For each verb, what it does and its argument besides the record's number.
_VERBS = {
    "get": ("Look up one {} by its number", "field", _TEXT | {"description": "The field to read."}),
    "assign": ("Hand one {} to a colleague", "colleague", _TEXT | {"description": "The colleague's name."}),
    "move": ("Send one {} to another branch", "city", _TEXT | {"description": "The city of the branch."}),
    "rank": ("Set how urgent one {} is", "priority", {"type": "string", "enum": ["low", "normal", "high"]}),
}
_REQUESTS = {
    "get": ("Read the field {value} of {record} {number}.", ["status", "total", "owner"]),
    "assign": ("Assign {record} {number} to {value}.", ["Priya Raman", "Olaf Lindqvist", "Elena Petrova"]),
    "move": ("Move {record} {number} to the branch in {value}.", ["Rotterdam", "Edinburgh", "Marseille"]),
    "rank": ("Rank {record} {number} as {value} priority.", ["low", "normal", "high"]),
}
_PREFILL_MESSAGES = 49


def _function(verb: str, record: str) -> dict:
    purpose, name, rule = _VERBS[verb]
    properties = {"number": {"type": "integer", "description": f"The number of the {record}."}, name: rule}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "name": f"{verb}_{record}",
        "description": f"{purpose.format(record)}.",
        "parameters": parameters | {"additionalProperties": False},
    }


_FUNCTIONS = [_function(verb, record) for record in _RECORDS for verb in _VERBS]
_CALL = {
    "anyOf": [
        {
            "type": "object",
            "properties": {"name": {"const": function["name"]}, "arguments": function["parameters"]},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for function in _FUNCTIONS
    ]
}


def _turns(seed: int) -> list[tuple[str, dict, str]]:
    """The user's message, the call and its result for each turn up to this one. TURNS seeds make a conversation."""
    draw, turns = random.Random(seed // TURNS), []
    for _ in range(seed % TURNS + 1):
        verb, record, number = draw.choice(list(_VERBS)), draw.choice(_RECORDS), draw.randint(1000, 9999)
        wording, values = _REQUESTS[verb]
        value = draw.choice(values)
        call = {"name": f"{verb}_{record}", "arguments": {"number": number, _VERBS[verb][1]: value}}
        result = json.dumps({"done": True, "notes": _messages(draw, 2)})
        turns.append((wording.format(record=record, number=number, value=value), call, result))
    return turns


def _messages(draw: random.Random, count: int) -> list[str]:
    return [conversation(draw.getrandbits(32))[-1]["content"] for _ in range(count)]


def _tools_request(seed: int) -> dict:
    messages = [{"role": "system", "content": _SYSTEM}]
    for number, (question, call, result) in enumerate(_turns(seed)):
        made = {"id": f"call_{number}", "type": "function"}
        made["function"] = call | {"arguments": json.dumps(call["arguments"])}
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": result},
        ]
    tools = [{"type": "function", "function": function} for function in _FUNCTIONS]
    options = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 96}
    return {"messages": messages[:-2], "tools": tools, **options}


def _calls_as_json_request(seed: int) -> dict:
    """SmolLM2's chat template drops tools, so the peers get them in the prompt and the call as a schema."""
    messages = [{"role": "system", "content": f"{_SYSTEM}\nThe tools: {json.dumps(_FUNCTIONS, indent=2)}"}]
    for question, call, result in _turns(seed):
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": json.dumps(call)},
            {"role": "user", "content": result},
        ]
    return formatted(messages[:-2], _CALL) | {"max_tokens": 96}


def _prefill_request(seed: int) -> dict:
    text = "\n".join([*_messages(random.Random(seed), _PREFILL_MESSAGES), "Sum these orders up."])
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1}


AGENT = Workload("An agent's loop", _CALL, _tools_request, _calls_as_json_request, turns=TURNS)
PREFILL = Workload("Prefill", None, _prefill_request, has_prefix=False)
