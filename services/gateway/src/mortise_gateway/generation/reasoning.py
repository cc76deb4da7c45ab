"""A model's thinking. It is a generation of its own, so the answer's grammar is the same with it and without."""

from mortise_gateway.model import THINK_CLOSE, THINK_OPEN
from mortise_gateway.prompts.thoughts import Thinking as Thinking
from mortise_gateway.request import Effort
from mortise_gateway.tool_formats.cursor import Cursor, Reader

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


def thinking_after(prompt: str, effort: Effort | None) -> Thinking:
    tail = prompt[-64:].rstrip()
    if tail.endswith(THINK_OPEN):
        return Thinking.OPENED
    return Thinking.NEVER if tail.endswith(THINK_CLOSE) or effort == "none" else Thinking.OPTIONAL


def thinking_budget(effort: Effort | None, max_tokens: int) -> int:
    share, most = _BUDGETS[effort]
    return min(int(share * max_tokens), max_tokens if most is None else most)


class ThoughtParser:
    """Takes the text between the tags, less the whitespace at either end."""

    def __init__(self, thinking: Thinking) -> None:
        self.opened = thinking is Thinking.OPENED
        self.closed = False
        self.done = False
        self._cursor = Cursor()
        self._unsent = ""
        self._begun = False
        self._reader = self._read()

    def feed(self, text: str) -> str:
        self._cursor.pending += text
        next(self._reader, None)
        unsent = self._unsent if self._begun else self._unsent.lstrip()
        thought = unsent.rstrip()
        self._unsent, self._begun = unsent[len(thought) :], self._begun or bool(thought)
        return thought

    def _read(self) -> Reader[None]:
        cursor = self._cursor
        if not self.opened and (yield from cursor.look([THINK_OPEN])):
            self.opened = bool(cursor.take(len(THINK_OPEN)))
        if self.opened:
            self.closed = bool((yield from cursor.until([THINK_CLOSE], self._add)))
        self.done = True

    def _add(self, text: str) -> None:
        self._unsent += text
