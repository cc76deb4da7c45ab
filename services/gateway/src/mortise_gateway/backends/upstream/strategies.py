"""The ways to ask an upstream for what a request wants, strongest first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

from jinja2 import TemplateSyntaxError

from mortise_common.errors import InvalidRequestError
from mortise_gateway.backends.upstream.capabilities import Features
from mortise_gateway.backends.upstream.providers import Fields, Provider
from mortise_gateway.backends.upstream.schemas import (
    WRAPPED,
    arguments_form,
    calls_schema,
    loosened,
    strict_form,
    wrapped,
)
from mortise_gateway.core.events import Means, Tier
from mortise_gateway.core.request import Answer, Prompt, RawPrompt, Request, Tool, Tooling
from mortise_gateway.prompts.description import describe_answer
from mortise_gateway.prompts.jinja import RenderError, compile_template, packaged_template
from mortise_gateway.prompts.tool_prompt import explain_tools
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.constraint import Grammar, Json, Node, Regex, Schema, Text, walk

_ANCHORS = re.compile(r"^\^|(?<!\\)\$$")
_compiled = lru_cache(64)(compile_template)


@dataclass(frozen=True)
class Strategy:
    """One way to ask. `means` is None where nothing is asked but free text."""

    means: Means | None = None
    fields: Fields = field(default_factory=dict)
    instructions: tuple[str, ...] = ()
    # How calls come back: as the API's own, as the JSON of `calls_schema`, or as text in the tool format.
    calls: Literal["native", "json", "text"] | None = None
    # The answer is the one member of an object.
    wrapped: bool = False
    # The answer is asked for in a code block.
    fenced: bool = False

    @property
    def tier(self) -> Tier:
        return "upstream" if self.means == "enforcement" else "validated"

    @property
    def rules_out_thinking(self) -> bool:
        """Whether the mask holds from the first token, as llama.cpp's `grammar` does even inside an open thought."""
        return "grammar" in self.fields


@dataclass(frozen=True)
class StrategyPlanner:
    """Lists the strategies that one upstream offers."""

    provider: Provider
    features: Features
    tool_format: ToolFormat
    # Jinja, instead of the tool format's own.
    tool_prompt: str | None

    def for_prompt(self, request: Request, prompt: Prompt) -> Iterator[Strategy]:
        if isinstance(prompt, RawPrompt):
            return self._for_raw_prompt(request.answer)
        return self.for_chat(
            request.tooling, request.answer, prompt.texts, show_schema=request.options.schema_in_prompt
        )

    def for_chat(
        self, tooling: Tooling, answer: Answer | None, said: Sequence[str] = (), *, show_schema: bool
    ) -> Iterator[Strategy]:
        """Yields the strategies for a conversation, whose messages have `said` these texts."""
        answer = None if tooling.required else answer
        for_answer = self._for_answer(answer.node, said, show_schema=show_schema) if answer else [Strategy()]
        if not tooling.callable:
            yield from for_answer  # a weaker one is worked out only once the one before it has been refused
            return
        *stronger, by_prompt = for_answer
        # Elsewhere a response format would rule calls out, so the answer can only be asked for.
        instructions = tuple(f"If you call no function: {text}" for text in by_prompt.instructions)
        asked = replace(by_prompt, instructions=instructions)
        if self.features.tools:
            native, enforced = self._native_tools(tooling)
            for way in [*stronger, asked] if self.provider.tools_with_format else [asked]:
                means = way.means or "enforcement"
                weakest = "tool_calling" if means == "enforcement" and not enforced else means
                yield replace(way, means=weakest, fields=way.fields | native, calls="native")
        schema = calls_schema(tooling.callable, parallel=tooling.parallel) if tooling.required else None
        if schema and (fields := self.features.syntax.schema(schema)):
            listed = "\n".join(to_json(_function(tool)) for tool in tooling.callable)
            layout = '{"calls": [{"name": …, "arguments": {…}}]}'
            yield Strategy(
                "enforcement", fields, (f"You can call these functions:\n{listed}\nReply in JSON: {layout}",), "json"
            )
        yield Strategy("prompt", {}, (self._explain_tools(tooling), *asked.instructions), "text", fenced=asked.fenced)

    def _for_raw_prompt(self, answer: Answer | None) -> Iterator[Strategy]:
        """Yields the strategies that add nothing to the prompt. What the server does not enforce is only checked."""
        if answer and self.provider.constrains_completions and (fields := self._enforcing(answer.node)):
            yield Strategy("enforcement", fields)
        yield Strategy("prompt" if answer else None)

    def _for_answer(self, node: Node, said: Sequence[str], *, show_schema: bool) -> Iterator[Strategy]:
        schema = _as_schema(node)
        if fields := self._enforcing(node):
            shown = _ask_for(node, said) if show_schema or not isinstance(node, Json) else ""
            yield Strategy("enforcement", fields, (shown,) if shown else ())
        elif schema is not None and (fields := self.features.syntax.schema(wrapped(loosened(schema)))):
            yield Strategy("enforcement", fields, (_ask_for_wrapped(node, schema),), wrapped=True)
        wanted = _ask_for(node)
        # JSON mode gives an object, and OpenAI refuses it unless the word JSON is in the prompt.
        if self.provider.json_mode and isinstance(node, Json) and _is_object(node):
            yield Strategy("json_mode", {"response_format": {"type": "json_object"}}, (wanted,))
        asked = f"Put your answer in one fenced code block, and write nothing else. {wanted}"
        yield Strategy("prompt", {}, (asked,), fenced=True)

    def _enforcing(self, node: Node) -> Fields | None:
        syntax = self.features.syntax
        match node:
            case Json():
                return syntax.schema(loosened(_as_schema(node) or {}))
            case Regex():
                return syntax.regex(node.pattern)
            case Grammar():
                return syntax.grammar(node.definition)
        return syntax.choice(_options(node))

    def _native_tools(self, tooling: Tooling) -> tuple[Fields, bool]:
        """Returns the request's fields for the tools, and whether the server enforces their arguments.

        Only the callable tools are sent, as not every server takes the name of one in `tool_choice`.
        """
        functions = [_function(tool) for tool in tooling.callable]
        for function in functions:
            function["parameters"] = arguments_form(function["parameters"])
            if self.provider.strict_tools and (strict := strict_form(function["parameters"])):
                function |= {"parameters": strict, "strict": True}
        fields: Fields = {
            "tools": [{"type": "function", "function": function} for function in functions],
            "tool_choice": "required" if tooling.required else "auto",
        }
        if not tooling.parallel:
            fields["parallel_tool_calls"] = False
        enforced = all("strict" in each for each in functions) if self.provider.strict_tools else tooling.required
        return fields, enforced

    def _explain_tools(self, tooling: Tooling) -> str:
        tools = [{"type": "function", "function": _function(tool)} for tool in tooling.callable]
        try:
            template = _compiled(self.tool_prompt) if self.tool_prompt else packaged_template(self.tool_format.prompt)
            text = explain_tools(template, self.tool_format, tools, parallel=tooling.parallel)
        except (TemplateSyntaxError, RenderError) as error:
            raise InvalidRequestError(f"tools: this model's toolPromptTemplate fails: {error}", "tools") from None
        return f"{text}\nThis time, you must call one." if tooling.required else text


def _function(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": _as_schema(tool.parameters)}


def _options(node: Node) -> list[str]:
    return [option.text for option in walk(node) if isinstance(option, Text)]


def _is_object(node: Json) -> bool:
    return node.object_only or (isinstance(node.schema, dict) and node.schema.get("type") == "object")


def _as_schema(node: Node) -> Schema | None:
    match node:
        case Json():
            schema = node.schema if isinstance(node.schema, dict) else {}
            return {"type": "object"} | schema if node.object_only and "type" not in schema else schema
        case Regex():
            return {"type": "string", "pattern": f"^(?:{_ANCHORS.sub('', node.pattern)})$"}
        case Grammar():
            return None
    return {"type": "string", "enum": _options(node)}


def _ask_for(node: Node, said: Sequence[str] = ()) -> str:
    if isinstance(node, Json):
        return describe_answer(_as_schema(node) or {}, said)
    return f"Answer with {_describe_text(node)}"


def _ask_for_wrapped(node: Node, schema: Schema) -> str:
    if isinstance(node, Json):
        return describe_answer(wrapped(schema), ())
    return f'Answer in JSON, where "{WRAPPED}" is {_describe_text(node)}'


def _describe_text(node: Node) -> str:
    match node:
        case Regex():
            return f"text that this regular expression matches in full:\n{node.pattern}"
        case Grammar():
            return f"text in this grammar:\n{node.definition}"
    return "exactly one of these:\n" + "\n".join(_options(node))
