"""Models as the gateway sees them, without a worker, and the steps from a grammar to parsed calls."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_compiler.lowering import lower
from mortise_gateway.core.request import Conversation, PastCall, Tool
from mortise_gateway.prompts.learning.layout import LEARNED
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.prompter import Additions
from mortise_gateway.tool_formats.formats import FORMATS
from mortise_gateway.tool_formats.parser import (
    ArgumentsPiece,
    CallEnd,
    CallStart,
    Declined,
    ReplyParser,
    Stopped,
    TextPiece,
)
from mortise_grammar.constraint import Constraint, Json
from mortise_proto.v2 import model_pb2, worker_pb2
from tests.gateway.formats.families import FAMILIES
from tests.gateway.messages import text_message


def tool(name, properties=None, required=None, description="", **keywords):
    schema = {"type": "object", "properties": properties or {}, "required": required or [], **keywords}
    return Tool(name, description, Json(schema, f"tools.{name}", object_only=True))


WEATHER = tool(
    "get_weather",
    {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}},
    ["city"],
    description="Today's weather",
)
# One name is the start of another.
CLOCK = tool("get")
ORDER = tool(
    "place-order",
    {
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": 2},
        "express": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "code": {"type": "string", "pattern": "^[0-9]{3}$"},
    },
    ["items", "express", "note", "code"],
    **{
        "$defs": {"item": {"type": "object", "properties": {"count": {"type": "integer"}, "gift": {"type": "boolean"}}}}
    },
)
TOOLS = (WEATHER, CLOCK, ORDER)

# One family for each named format, and every family whose format has no name.
SPEAKERS = {name if family.format == LEARNED else family.format: name for name, family in reversed(FAMILIES.items())}
assert SPEAKERS.keys() >= FORMATS.keys()

TOOL_ROUND = (
    text_message("system", "Be brief."),
    text_message("user", "Oslo or Rome?"),
    text_message(
        "assistant",
        "",
        (
            PastCall("call_one", "get_weather", '{"city": "Oslo"}'),
            PastCall("call_two", "get_weather", '{"city":"Rome"}'),
        ),
    ),
    text_message("tool", "sleet", call_id="call_one"),
    text_message("tool", '{"sky": "clear"}', call_id="call_two"),
)


@cache
def _trained():
    """Its tokens straddle the joints of every format's markup, as those of real vocabularies do."""
    calls = [("get_weather", {"city": "Oslo", "items": [{"count": 1}], "express": True, "note": None}), ("get", {})]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=480, initial_alphabet=alphabet, max_token_length=6, show_progress=False)
    tokenizer.train_from_iterator([form.write(calls) for form in FORMATS.values()], trainer)
    return tokenizer.to_str()


def tokenizer_of(family):
    tokenizer = Tokenizer.from_str(_trained())
    tokenizer.add_special_tokens(list(family.special))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in family.plain])
    return tokenizer


def describe(tokenizer, template, end, other_ends=(), special_tokens=None, **spec):
    description = worker_pb2.ModelDescription(
        digest="digest",
        tokenizer=model_pb2.Tokenizer(
            definition=tokenizer.to_str(),
            end_tokens=[tokenizer.token_to_id(token) for token in (end, *other_ends)],
            vocab_size=tokenizer.get_vocab_size(),
        ),
        chat_template=template,
        context_length=8192,
        special_tokens=special_tokens,
    )
    return Model(description, ModelDeploymentSpec.model_validate({"model": "test", **spec}))


@cache
def model_of(name, template=None, **spec):
    family = FAMILIES[name]
    template = family.template if template is None else template
    return describe(tokenizer_of(family), template, family.special[0], family.other_ends, **spec)


@cache
def published(hub_id):
    """A real model's tokenizer and template, without its weights."""
    settings = json.loads(Path(hf_hub_download(hub_id, "tokenizer_config.json")).read_text())
    template = settings.get("chat_template") or Path(hf_hub_download(hub_id, "chat_template.jinja")).read_text()
    return describe(Tokenizer.from_file(hf_hub_download(hub_id, "tokenizer.json")), template, settings["eos_token"])


def prompt_tokens(model, messages, tools=(), **additions):
    return model.encoder.encode(model.prompter.write(Conversation(tuple(messages)), Additions(tools, **additions)))


def spell(model, tokens):
    return b"".join(model.vocabulary.token_bytes[token] for token in tokens).decode(errors="replace")


def prompt_text(model, messages, tools=(), **additions):
    return spell(model, prompt_tokens(model, messages, tools, **additions))


def grammar_text(model, root, whitespace="fixed"):
    return lower(Constraint(root, whitespace), model.vocabulary.control_tokens).text


@dataclass
class Parsed:
    text: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None
    declined: bool = False

    @property
    def values(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


def parse(expectation, pieces, cut=False):
    """Only whole calls count."""
    parser, parsed = ReplyParser(expectation), Parsed()
    for piece in [*(piece for text in pieces for piece in parser.feed(text)), *parser.end(cut=cut)]:
        match piece:
            case TextPiece(text):
                parsed.text += text
            case CallStart(called):
                name, arguments = called.name, ""
            case ArgumentsPiece(text):
                arguments += text
            case CallEnd():
                parsed.calls.append((name, arguments))
            case Stopped(stop):
                parsed.stop = stop
            case Declined():
                parsed.declined = True
    return parsed


def random_pieces(text, rng):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, len(text))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
