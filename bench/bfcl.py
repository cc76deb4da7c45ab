"""Tool-call accuracy through Mortise, beside the same model and prompt without a grammar.

    mortise serve HuggingFaceTB/SmolLM2-1.7B-Instruct &
    python bench/bfcl.py BFCL.jsonl

The tasks are from the Berkeley Function Calling Leaderboard, one to a line: `id`, `category`, `messages`, `tools` and
`answers`. An answer is a call's `name` and, for each of its `arguments`, the acceptable values, where "" means that it
may be left out. Decoding is greedy. It exits with 1 if Mortise makes an invalid call or is the less accurate.

The unconstrained replies are read as a JSON list of calls, which is how SmolLM2 and Granite write them.
"""

import argparse
import asyncio
import json
import random
import re
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import permutations
from pathlib import Path

import aiohttp
import jsonschema

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.core.request import Conversation, Message, Tool
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.prompter import Additions
from mortise_grammar.constraint import Json
from mortise_model.files import ModelFiles
from mortise_model.servicer import describe
from mortise_model.tokens import read_tokens

SAMPLING = {"temperature": 0, "max_tokens": 400}
# The tool prompt was tuned on the first tasks of each category, up to this share.
TUNING_SHARE = 0.25


@dataclass
class Outcome:
    text: str
    calls: list
    right: bool
    invalid: bool


def judge(task: dict, text: str, calls: list | None) -> Outcome:
    """`calls` is None where they cannot be read. One that breaks its schema can still count as right."""
    if calls is None:
        return Outcome(text, [], right=False, invalid=True)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in task["tools"]}
    valid = all(jsonschema.Draft202012Validator(schemas.get(name, False)).is_valid(value) for name, value in calls)
    answers = task["answers"]
    right = len(calls) == len(answers) and any(all(map(is_answer, order, answers)) for order in permutations(calls))
    return Outcome(text, calls, right, invalid=not valid)


def is_answer(call: tuple, answer: dict) -> bool:
    return call[0] == answer["name"] and same(call[1], answer["arguments"])


def same(value: object, wanted: object) -> bool:
    """As on the leaderboard, strings match whatever their case and punctuation."""
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(
                any(same(value[key], option) for option in options) if key in value else "" in options
                for key, options in wanted.items()
            )
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(same, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return len({re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"') for text in (value, wanted)}) == 1
    return value == wanted


def read_calls(text: str, model: Model) -> list | None:
    """Reads an unconstrained reply forgivingly: the list may have any whitespace, and needs no closing tag."""
    _, opened, rest = text.partition("<tool_call>")
    # Granite's marker is a special token, which a reply's text leaves out.
    if not opened and model.tool_format.trigger in model.vocabulary.control_tokens:
        opened, rest = text.lstrip().startswith("["), text
    if not opened:
        return []
    try:
        return [(str(call["name"]), call["arguments"]) for call in json.JSONDecoder().raw_decode(rest.lstrip())[0]]
    except (ValueError, LookupError, TypeError):
        return None


def gateway_view(hub_id: str) -> Model:
    """Returns the model as the gateway sees it, so that the gateway's own code writes the unconstrained prompt."""
    description = describe(hub_id, *read_tokens(ModelFiles(hub_id), None), context_length=0)
    return Model(description, ModelDeploymentSpec(model=hub_id))


def prompt_of(model: Model, task: dict) -> list[int]:
    functions = [tool["function"] for tool in task["tools"]]
    tools = [Tool(each["name"], each.get("description", ""), Json(each["parameters"], "tools")) for each in functions]
    messages = tuple(Message(message["role"], (message["content"],)) for message in task["messages"])
    return model.encoder.encode(model.prompter.write(Conversation(messages), Additions(tools)))


async def run_task(http: aiohttp.ClientSession, hub_id: str, model: Model, task: dict, alone: bool) -> list[Outcome]:
    """Runs one arm after the other, so that the second finds the prompt in the cache."""
    prompt = prompt_of(model, task)

    async def post(path: str, **body: object) -> dict:
        async with http.post(path, json={"model": hub_id, **SAMPLING, **body}) as response:
            if response.status == 422:
                return {"message": {"content": await response.text()}, "refused": True}
            if not response.ok:
                sys.exit(f"{task['id']}: {await response.text()}")
            reply = await response.json()
        # After a decline or a reminder of a rule, the usage counts a second prompt too.
        counted = reply["usage"]["prompt_tokens"]
        if counted != len(prompt) and counted <= 2 * len(prompt) and not reply["mortise"]["tools_declined"]:
            sys.exit(f"{task['id']}: the server's prompt is not this checkout's")
        return reply["choices"][0]

    choice = await post("/v1/chat/completions", messages=task["messages"], tools=task["tools"])
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    texts = [] if alone else [(await post("/v1/completions", prompt=prompt))["text"]]
    ours = judge(task, message["content"] or "", calls)
    ours.right &= "refused" not in choice  # a 422 is no answer, even where no call was wanted
    return [ours, *(judge(task, text, read_calls(text, model)) for text in texts)]


async def run(tasks: list[dict], arguments: argparse.Namespace) -> dict[str, list[Outcome]]:
    lines = arguments.replies.read_text().splitlines() if arguments.replies and arguments.replies.exists() else []
    outcomes = {task_id: [Outcome(**arm) for arm in arms] for task_id, *arms in map(json.loads, lines)}
    model, pending = gateway_view(arguments.model), (task for task in tasks if task["id"] not in outcomes)

    async def client(http: aiohttp.ClientSession) -> None:
        for task in pending:
            arms = outcomes[task["id"]] = await run_task(http, arguments.model, model, task, arguments.alone)
            print(f"{len(outcomes)} of {len(tasks)}", file=sys.stderr)
            if arguments.replies:
                with arguments.replies.open("a") as replies:
                    print(json.dumps([task["id"], *map(asdict, arms)]), file=replies)

    async with aiohttp.ClientSession(arguments.url, timeout=aiohttp.ClientTimeout()) as http:
        await asyncio.gather(*(client(http) for _ in range(arguments.concurrency)))
    return {task["id"]: outcomes[task["id"]] for task in tasks}


def print_table(groups: dict[str, list[dict]], outcomes: dict[str, list[Outcome]]) -> None:
    print("| Category | Tasks | Right, Mortise | Right, unconstrained | Invalid, Mortise | Invalid, unconstrained |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, tasks in groups.items():
        arms = list(zip(*(outcomes[task["id"]] for task in tasks), strict=True))
        right = [sum(outcome.right for outcome in arm) for arm in arms]
        invalid = [sum(outcome.invalid for outcome in arm) for arm in arms]
        missing = [""] * (2 - len(arms))
        shares = [f"{count} ({count / len(tasks):.1%})" for count in right]
        cells = [name, len(tasks), *shares, *missing, *invalid, *missing]
        print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="the hub id that is served")
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--tuning", action="store_true", help="run only the tasks that prompts are tuned on")
    parser.add_argument("--alone", action="store_true", help="leave out the unconstrained arm")
    parser.add_argument("--replies", type=Path, help="keep the replies in this file, and skip the tasks that it has")
    arguments = parser.parse_args()

    groups, held_out = defaultdict(list), []
    for task in map(json.loads, arguments.tasks.read_text().splitlines()):
        groups[task["category"]].append(task)
    for category, tasks in groups.items():
        tuning = int(len(tasks) * TUNING_SHARE)
        groups[category], rest = (tasks[:tuning], []) if arguments.tuning else (tasks, tasks[tuning:])
        held_out += rest
    everything = [task for tasks in groups.values() for task in tasks]

    random.Random(0).shuffle(everything)  # long and short replies then share the batches
    outcomes = asyncio.run(run(everything, arguments))
    print_table({**groups, "**all**": everything} | ({"not tuned on": held_out} if held_out else {}), outcomes)
    right = [sum(each.right for each in arm) for arm in zip(*outcomes.values(), strict=True)]
    sys.exit(any(arms[0].invalid for arms in outcomes.values()) or right[0] < right[-1])


if __name__ == "__main__":
    main()
