"""The manual's table of limits says what the code does."""

import json
from importlib.resources import files
from pathlib import Path

import pytest

from mortise_cli.commands.gateway import gateway
from mortise_common.errors import InvalidRequestError
from mortise_gateway.core import limits
from mortise_gateway.http.body import parse_json

MANUAL = Path(__file__).parents[3] / "docs/operations.md"
UNITS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20}
ROWS = {
    "HEADER_BYTES": "URL and headers",
    "BODY_BYTES": "Body",
    "BODY_BYTES_IN_FLIGHT": "Bodies over 16 KiB in flight in a gateway, together",
    "VALUES": "Values of JSON in a body, with those in past calls and in schemas sent as strings",
    "COSTLY_VALUES": "Of those, keys, strings, arrays, objects and decimals",
    "TOOLS_DISPROVED": "Tools that the compiler finds cannot be met, and that are left out",
    "BAD_WORDS": "`bad_words`",
    "TOKEN_IDS": "Ids in `stop_token_ids` or `allowed_token_ids`",
    "SAMPLE_LENGTH": "Characters in a sample",
    "NOTES": "Repairs, and warnings, in a preflight",
    "REMINDERS": "Values for which one choice is asked again",
    "MESSAGES": "Messages or input items",
    "IMAGES": "Images",
    "IMAGE_BYTES": "One image",
    "IMAGE_PIXELS": "Pixels in an image",
    "POOLED_TEXTS": "Inputs to embed, or documents to rerank",
    "TOOLS": "Tools",
    "TOOL_NAME_LENGTH": "Characters in a tool's name",
    "CHOICE_OPTIONS": "Strings in a choice",
    "CHOICES": "`n`, times the number of prompts",
    "TOP_LOGPROBS": "`top_logprobs`",
    "STOP_STRINGS": "Stop strings",
    "STOP_LENGTH": "Characters in a stop string",
    "WHITESPACE_PATTERN_LENGTH": "Characters in a whitespace pattern",
    "SAMPLES": "Samples in a preflight",
    "EXAMPLES": "Examples for a schema",
    "ATTEMPTS_AT_A_VALUE": "Attempts at one value",
    "REGENERATIONS": "Regenerations in one choice",
    "VALIDATION_SECONDS": "Validation with a backtracking pattern",
    "UPSTREAM_BYTES": "One message from an upstream",
}
DEPTH, QUEUE = "Levels of JSON", "Choices running or queued in a worker"


@pytest.fixture(scope="module")
def table():
    """Each row's limit and flag."""
    lines = MANUAL.read_text(encoding="utf-8").partition("\n## Limits\n\n")[2].partition("\n\n")[0].splitlines()
    rows = {}
    for line in lines[2:]:
        what, limit, flag, _ = (cell.strip() for cell in line.split("|")[1:-1])
        number, _, unit = limit.replace(",", "").partition(" ")
        rows[what] = int(number) * UNITS[unit], flag.strip("`")
    return rows


def test_every_constant_has_its_row_and_every_row_its_source(table):
    constants = {ROWS[name]: value for name, value in vars(limits).items() if name.isupper()}
    assert constants == {
        what: limit for what, (limit, flag) in table.items() if not flag and what not in (DEPTH, QUEUE)
    }


def test_a_flags_row_has_its_default(table):
    defaults = {option.opts[0]: option.default for option in gateway.params}
    rows = [(limit, flag) for limit, flag in table.values() if flag]
    assert rows
    assert rows == [(defaults[flag], flag) for _, flag in rows]


def test_the_playground_has_the_limit_on_an_image():
    script = files("mortise_gateway.playground").joinpath("static/images.js").read_text("utf-8")
    assert f"const MOST_MEBIBYTES = {limits.IMAGE_BYTES // 2**20};" in script


def test_the_workers_queue(table):
    from mortise_worker.engine.loop import MAX_REQUESTS

    assert table[QUEUE] == (MAX_REQUESTS, "")


def test_the_depth_of_json(table):
    depth, _ = table[DEPTH]
    deepest = "[" * depth + "1" + "]" * depth
    assert parse_json(deepest.encode()) == json.loads(deepest)
    with pytest.raises(InvalidRequestError, match=f"the limit is {depth} levels"):
        parse_json(f"[{deepest}]".encode())
