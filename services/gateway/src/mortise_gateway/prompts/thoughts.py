"""Finds how a reasoning model marks its thinking, whether a prompt leaves it free to think, and for how long."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self, get_args

from mortise_gateway.core.request import Effort, Request

THOUGHT_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>thought", "<channel|>"))
# The fields of a past message in which templates look for its thinking.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
EFFORTS: tuple[Effort, ...] = get_args(Effort)
_USUAL_GAPS = {"<think>": "\n\n"}
_TAIL = 64
# For each effort, the share of the reply's budget that thinking may take, and the most tokens.
_BUDGETS: dict[Effort | None, tuple[float, int | None]] = {
    "none": (0.0, 0),
    "minimal": (0.25, 64),
    "low": (0.25, 512),
    "medium": (0.5, 4096),
    None: (0.5, None),
    "high": (0.75, None),
    "xhigh": (0.85, None),
    "max": (0.85, None),
}
# Any fewer would go to the tags and a few words.
_FEWEST_TOKENS = 16


class Thinking(Enum):
    NEVER = auto()
    # The model may open a block.
    OPTIONAL = auto()
    # The prompt ends inside one.
    OPENED = auto()
    # The template has no switch. If the model opens a block, it is closed at once.
    UNWANTED = auto()


@dataclass(frozen=True)
class ThoughtStyle:
    opening: str
    closing: str
    # What stands between the closing tag and the answer: whitespace, or the header of a new message.
    gap: str
    # The prompt alone can keep the model from thinking.
    has_switch: bool = False

    @classmethod
    def find(cls, sources: str, without_thinking: str, learned: Self | None) -> Self | None:
        """Finds well-known tags in the text of the model's templates. Failing that, returns the `learned` style."""
        for opening, closing in THOUGHT_TAGS:
            if closing in sources or opening in sources:
                _, closed, gap = without_thinking.rpartition(closing)
                usual = learned.gap if learned and learned.closing == closing else _USUAL_GAPS.get(opening, "")
                return cls(opening, closing, gap if closed and not gap.strip() else usual)
        return learned

    @property
    def ending(self) -> str:
        """Returns the text that ends a thought which the model has not ended itself."""
        return f"\n{self.closing}{self.gap}"

    def without_empty(self, reply: str) -> str:
        """Drops the empty thought that templates put before a reply. Its opening may have been in the prompt."""
        opening, closing, gap = map(re.escape, (self.opening, self.closing, self.gap))
        return re.sub(rf"\A\s*(?:{opening})?\s*{closing}(?:{gap})?", "", reply)

    def after(self, prompt: str) -> Thinking:
        tail = prompt[-_TAIL:].rstrip()
        if tail.endswith(self.opening):
            return Thinking.OPENED
        return Thinking.NEVER if tail.endswith(self.closing) else Thinking.OPTIONAL

    @property
    def empty(self) -> str:
        return f"{self.opening}\n{self.ending}"

    def forbid(self, prompt: str) -> tuple[str, Thinking]:
        """Closes a thought that the prompt opens. A template may name the tags for a model that never thinks."""
        thinking = self.after(prompt)
        if thinking is Thinking.OPTIONAL and not self.has_switch:
            return prompt, Thinking.UNWANTED
        return (prompt + self.ending if thinking is Thinking.OPENED else prompt), Thinking.NEVER


def thinking_budget(request: Request, max_tokens: int) -> int:
    """Returns the most tokens that thinking may take, its tags included. Zero means that the model is not to think."""
    share, most = _BUDGETS[request.effort]
    if share and request.thinking_tokens is not None:
        share, most = _BUDGETS["max"][0], request.thinking_tokens
    tokens = min(int(share * max_tokens), max_tokens if most is None else most)
    return tokens if tokens >= _FEWEST_TOKENS else 0


def thinking_switches(effort: Effort) -> dict[str, object]:
    """Returns the variables by which chat templates switch thinking. Families differ in which one they read."""
    return dict.fromkeys(("enable_thinking", "thinking"), effort != "none")


def switches_for(effort: Effort | None, known: Sequence[Effort]) -> dict[str, object]:
    """Returns the template's variables for an effort: the nearest that it knows, and the switch under both names."""
    if effort is None:
        return {}
    switches = thinking_switches(effort)
    if options := [each for each in reversed(known) if each != "none" or effort == "none"]:
        switches["reasoning_effort"] = min(options, key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(effort)))
    return switches
