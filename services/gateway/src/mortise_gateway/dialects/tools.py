"""Reads tools and `tool_choice`, both as Chat Completions nests their fields and as Responses does not."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from mortise_gateway.core import limits
from mortise_gateway.core.request import CUSTOM_INPUT, Tool, Tooling
from mortise_gateway.dialects.response_format import refuse_wrapper
from mortise_gateway.dialects.strays import Strays
from mortise_gateway.dialects.wire import Wire, WireSchema, conflict, located, refusal
from mortise_grammar import exact_json
from mortise_grammar.constraint import Grammar, Json, Regex

# Wider than OpenAI's rule, for MCP's names, but with nothing that a tool format uses as punctuation.
_NAME = re.compile(r"[\w.:/@-]+(?: [\w.:/@-]+)*")
_PARAMETERS = ("parameters", "input_schema", "inputSchema")
_STRAY_PARAMETERS = (
    *("parameters", "input_schema", "schema", "json_schema", "parameters_json_schema", "args_schema"),
    *("params", "arguments", "args", "properties"),
)
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


class InputGrammar(Wire):
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None


class InputFormat(InputGrammar):
    type: Literal["text", "grammar"] = "grammar"
    grammar: InputGrammar | None = None

    def node(self, origin: str) -> Regex | Grammar | None:
        grammar, origin = (self.grammar, f"{origin}.grammar") if self.grammar else (self, origin)
        if self.type == "text" and grammar.definition is None:
            return None
        if grammar.syntax is None or grammar.definition is None:
            raise refusal(origin, "needs a syntax and a definition")
        return (Regex if grammar.syntax == "regex" else Grammar)(grammar.definition, f"{origin}.definition")


class ToolDefinition(Wire):
    strays = Strays(
        dict.fromkeys(_STRAY_PARAMETERS, "send the schema of the arguments as parameters")
        | dict.fromkeys(["grammar", "regex"], "send it as the format of a custom tool"),
        ("parameters", "input_schema"),
    )

    name: str | None = None
    description: str = ""
    parameters: WireSchema = Field(default=None, validation_alias=AliasChoices(*_PARAMETERS))
    """Always enforced, whatever `strict` says."""
    strict: bool | None = None
    format: InputFormat | None = None
    """What the input of a custom tool must be."""

    @classmethod
    def _with_others(cls, known: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Allows unknown fields beside a schema, since a client may repeat it under another server's name."""
        return super()._with_others(known, fields) if known.keys().isdisjoint(_PARAMETERS) else known

    def as_function(self, origin: str, field: str = "parameters") -> Tool:
        schema = _NO_PARAMETERS if self.parameters in (None, {}) else self.parameters
        refuse_wrapper(schema, f"{origin}.{field}")
        parameters = Json(schema, f"{origin}.{field}", object_only=True)
        return Tool(self._checked_name(origin), self.description, parameters)

    def as_custom(self, origin: str) -> Tool:
        grammar = self.format.node(f"{origin}.format") if self.format else None
        text = {"type": "string"}
        if isinstance(grammar, Regex):
            text["pattern"] = f"^(?:{grammar.pattern})$"
        elif grammar:
            text["description"] = f"Text in this grammar:\n{grammar.definition}"
        schema = _NO_PARAMETERS | {"properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT]}
        parameters = Json(schema, origin, object_only=True)
        return Tool(self._checked_name(origin), self.description, parameters, custom=True, input_grammar=grammar)

    def _checked_name(self, origin: str) -> str:
        if self.name is None:
            raise refusal(f"{origin}.name", "is required")
        return checked_name(self.name, origin)


def checked_name(name: str, origin: str) -> str:
    if len(name) > limits.TOOL_NAME_LENGTH or not _NAME.fullmatch(name):
        cause = f"must be 1 to {limits.TOOL_NAME_LENGTH} letters, digits, single spaces or any of _ - . : / @"
        raise refusal(f"{origin}.name", cause)
    return name


class WireTool(ToolDefinition):
    type: str = "function"
    """`function` or `custom`."""
    function: ToolDefinition | None = None
    custom: ToolDefinition | None = None
    namespace: str | None = None
    """In a `tool_choice` of the Responses API, the namespace that the tool is in."""

    @property
    def definition(self) -> ToolDefinition:
        return self.function or self.custom or self

    def tool(self, origin: str) -> Tool:
        if self.type not in ("function", "custom"):
            cause = f"{self.type[:64]!r} is not supported, as the server runs no tools: declare a function and run it"
            raise refusal(f"{origin}.type", f"{cause} yourself")
        if self.definition is not self and (self.parameters is not None or self.format):
            holder = "function" if self.function else "custom"
            raise refusal(origin, f"has its parameters or format beside `{holder}`: move them inside it")
        if self.function:
            return self.function.as_function(f"{origin}.function")
        if self.custom:
            return self.custom.as_custom(f"{origin}.custom")
        return self.as_custom(origin) if self.type == "custom" else self.as_function(origin)

    def flat(self) -> Any:
        """Returns the tool in the flat form in which a Response repeats it."""
        fields = self.definition.model_dump(include=set(ToolDefinition.model_fields), exclude_unset=True)
        return {"type": self.type, **fields}


class AllowedTools(Wire):
    mode: Literal["auto", "required"] = "auto"
    tools: list[WireTool] | None = Field(default=None, max_length=limits.TOOLS)


class ToolChoice(WireTool, AllowedTools):
    type: str = "function"
    """`none`, `auto`, `required`, `function`, `custom` or `allowed_tools`."""
    allowed_tools: AllowedTools | None = None

    def narrow(self, tools: Mapping[str, Tool], origin: str) -> Tooling:
        everything = tuple(tools.values())
        match self.type:
            case "none":
                return Tooling()
            case "auto":
                return Tooling(everything, everything)
            case "required" if not tools:
                raise refusal(origin, "is 'required', and the request has no tools")
            case "required":
                return Tooling(everything, everything, required=True)
            case "function" | "custom":
                return Tooling(everything, (_named(self, tools, origin),), required=True, parallel=False)
            case "allowed_tools":
                subset = self.allowed_tools or self
                names = {_named(tool, tools, origin).name for tool in subset.tools or ()}
                if subset.mode == "required" and not names:
                    raise refusal(origin, "requires a call, and allows no tool")
                allowed = tuple(tool for tool in everything if tool.name in names)
                return Tooling(everything, allowed, required=subset.mode == "required") if allowed else Tooling()
        raise refusal(f"{origin}.type", f"{self.type[:64]!r} is not supported: name a function or a custom tool")

    def flat(self) -> Any:
        if self.type == "allowed_tools":
            subset = self.allowed_tools or self
            return {"type": self.type, "mode": subset.mode, "tools": [tool.flat() for tool in subset.tools or ()]}
        return super().flat() if self.type in ("function", "custom") else self.type


def _from_word(value: object) -> object:
    """Reads a `tool_choice` that is a string. Mistral says `any` for `required`, and TGI takes a tool's bare name."""
    if not isinstance(value, str):
        return value
    word = "required" if value == "any" else value
    return {"type": word} if word in ("none", "auto", "required") else {"name": word}


WireToolChoice = Annotated[ToolChoice, BeforeValidator(_from_word, json_schema_input_type=str | ToolChoice)]
_AUTO = ToolChoice(type="auto")


class ToolFields(Wire):
    """The tools of a chat request. `functions` and `function_call` are the legacy form, with one call at a time."""

    tools: list[WireTool] = Field(default_factory=list, max_length=limits.TOOLS)
    tool_choice: WireToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: list[ToolDefinition] = Field(default_factory=list, max_length=limits.TOOLS)
    function_call: WireToolChoice | None = None

    def repeated_names(self) -> list[str]:
        names = Counter(each.name for each in (*(tool.definition for tool in self.tools), *self.functions))
        return [name for name, count in names.items() if name and count > 1]

    def tooling(self) -> Tooling:
        if self.functions and self.tools:
            raise conflict("tools", "functions")
        if self.function_call and self.tool_choice:
            raise conflict("tool_choice", "function_call")
        if self.function_call and self.tools:
            raise conflict("tools", "function_call")
        if self.functions:
            tools = by_name((at, each.as_function(at)) for at, each in located(self.functions, "functions"))
        else:
            tools = by_name((at, each.tool(at)) for at, each in located(self.tools, "tools"))
        choice = self.tool_choice or self.function_call or _AUTO
        tooling = choice.narrow(tools, "function_call" if self.function_call else "tool_choice")
        is_legacy = self.functions or self.function_call
        return tooling if self.parallel_tool_calls and not is_legacy else replace(tooling, parallel=False)


def by_name(tools: Iterable[tuple[str, Tool]]) -> dict[str, Tool]:
    """Indexes tools, each of which comes with its origin. One that is repeated must be the same each time."""
    named: dict[str, Tool] = {}
    for origin, tool in tools:
        first = named.setdefault(tool.name, tool)
        if first is not tool and _meaning(first) != _meaning(tool):
            raise refusal(origin, f"repeats the name {tool.name!r}, with another definition")
    return named


def check_count(tools: Sized) -> None:
    """Bounds the tools of a request whose history or namespaces can add to its `tools`."""
    if len(tools) > limits.TOOLS:
        raise refusal("tools", f"the model would be offered {len(tools)} tools, and the limit is {limits.TOOLS}")


def _meaning(tool: Tool) -> str:
    """Returns the definition as text to compare, because Python holds that `1 == True`."""
    return exact_json.dumps([tool.description, tool.custom, tool.parameters.schema], sort_keys=True)


def _named(reference: WireTool, tools: Mapping[str, Tool], origin: str) -> Tool:
    if (name := reference.definition.name) is None:
        raise refusal(origin, "names no tool")
    if name not in tools:
        known = f"the tools are {', '.join(list(tools)[:32])}" if tools else "the request has no tools"
        raise refusal(origin, f"there is no tool {name[: limits.TOOL_NAME_LENGTH]!r}; {known}")
    return tools[name]
