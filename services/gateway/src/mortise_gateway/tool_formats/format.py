"""The description of a tool format."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from mortise_gateway.request import CUSTOM_INPUT, Tool
from mortise_gateway.tool_formats.notations import JSON, Notation


@dataclass(frozen=True)
class OwnTemplate:
    """A chat template that replaces the model's, for the tokenizers that it was written for."""

    name: str
    with_tokens: frozenset[str]
    without_tokens: frozenset[str] = frozenset()


@dataclass(frozen=True)
class ToolFormat:
    """A reply with calls is `opening`, then each `call` with `separator` between them, then `closing`.

    `$space` in `opening` is the space that a SentencePiece tokenizer puts after a control token.
    """

    name: str
    # With $name, then $arguments.
    call: str
    opening: str = ""
    # None where a reply holds one call.
    separator: str | None = None
    closing: str = ""
    # The parts of the layout that are control tokens in some tokenizers.
    markers: tuple[str, ...] = ()
    # Opens a call anywhere in free text. Without one, calls can only stand at the start of a reply.
    trigger: str | None = None
    # A marker that the model may write before the opening, or leave out.
    preamble: str = ""
    # How the model says that no tool fits. The gateway then asks it for an answer instead.
    decline: str | None = None
    # What the model writes before an answer.
    before_answer: str = ""
    notation: Notation = JSON
    # These three serve where the chat template cannot. The first is the name of a file in prompts/templates.
    prompt: str = "tools"
    result: str = "<tool_response>\n$result\n</tool_response>"
    after_results: str = ""
    own_template: OwnTemplate | None = None
    # A chat template or a tokenizer that holds all of these, and none of `unless`, uses this format.
    signs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()

    def for_tokenizer(self, space: str) -> Self:
        """A reply is a new stretch of text, so where a tokenizer starts each with a space, the model does too."""
        opening = self.opening.replace("$space", space)
        return replace(self, opening=opening, before_answer=self.before_answer or space)

    @property
    def lead(self) -> str:
        """What every call starts with, whatever its tool."""
        return self.call.partition("$name")[0]

    def head(self, tool: Tool) -> str:
        """A call from its name to where the model starts on the arguments. No head is a prefix of another."""
        head = tool.name + self.call.partition("$name")[2].partition("$arguments")[0]
        return head + self.notation.around_raw(CUSTOM_INPUT)[0] if tool.input_grammar else head

    def tail(self, tool: Tool) -> str:
        tail = self.call.partition("$arguments")[2]
        return self.notation.around_raw(CUSTOM_INPUT)[1] + tail if tool.input_grammar else tail

    def beginnings(self, tools: Iterable[Tool]) -> list[str]:
        """Every text that, at the start of a reply, shows that it is not an answer."""
        calls = [self.opening + self.lead + self.head(tool) for tool in tools]
        return calls + [text for text in (self.preamble, self.decline) if text]

    def write(self, calls: Iterable[tuple[str, object]]) -> str:
        """Past calls, each a name and its arguments, as the model would have written them."""
        before, _, after = self.call.partition("$arguments")
        texts = [before.replace("$name", name) + self.notation.write(arguments) + after for name, arguments in calls]
        return self.opening + (self.separator or "\n").join(texts) + self.closing
