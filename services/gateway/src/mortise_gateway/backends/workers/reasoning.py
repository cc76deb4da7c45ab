"""Has a model think before its answer. That is a generation of its own, so it never changes the answer's grammar."""

from collections.abc import AsyncGenerator

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.transcript import Step, Transcript, steps_of
from mortise_gateway.core.events import Batch, Reasoning
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.thoughts import Thinking, ThoughtStyle, thinking_budget
from mortise_gateway.tool_formats.cursor import Cursor, Reader


async def think(calls: ChoiceCalls, style: ThoughtStyle) -> AsyncGenerator[Batch]:
    """Streams the model's thought, and ends it at its budget. The answer then goes on from it."""
    plan = calls.plan
    thought = _Thought(calls.model, style, plan.thinking)
    shortest_answer = plan.artifact.compiled.shortest_reply_tokens if plan.artifact else 0
    allowed = min(thinking_budget(plan.request, plan.max_tokens), plan.max_tokens - shortest_answer)
    if (budget := allowed - len(thought.ending)) > 0:
        async with calls.generate(calls.request(budget)) as responses:
            async for response in responses:
                text = "".join(thought.add(step) for step in steps_of(response) if not thought.done)
                text = text.replace(plan.joiner, "")
                yield calls.account_for(response) + ([Reasoning(calls.index, text)] if text else [])
                if thought.done:
                    break
    calls.lead = thought.tokens()
    calls.thought_tokens = len(calls.lead)
    calls.tally.completion_tokens = calls.tally.reasoning_tokens = min(calls.thought_tokens, plan.max_tokens)


async def forestall_thinking(calls: ChoiceCalls, style: ThoughtStyle) -> AsyncGenerator[Batch]:
    """Gives the model an empty thought, but only if it would begin one."""
    thought = _Thought(calls.model, style, calls.plan.thinking)
    async with calls.generate(calls.request(len(calls.model.empty_thought))) as responses:
        async for response in responses:
            for step in steps_of(response):
                thought.add(step)
            yield calls.account_for(response)
            if thought.opened or thought.done:
                break
    if thought.opened:
        calls.lead += calls.model.empty_thought


class _Thought:
    """Reads the text between the tags as it arrives, less the whitespace at either end."""

    def __init__(self, model: Model, style: ThoughtStyle, thinking: Thinking) -> None:
        # The model has closed the block, or has begun its reply without one.
        self.done = False
        self.ending = model.encoder.encode(style.ending)
        self._model = model
        self._style = style
        self.opened = thinking is Thinking.OPENED
        self._transcript = Transcript(model)
        self._cursor = Cursor()
        self._unsent = ""
        self._begun = False
        self._reader = self._read()

    def add(self, step: Step) -> str:
        """Reads one step, and returns the text that can now be sent."""
        self._cursor.pending += self._transcript.add(step)
        next(self._reader, None)
        unsent = self._unsent if self._begun else self._unsent.lstrip()
        text = unsent.rstrip()
        self._unsent, self._begun = unsent[len(text) :], self._begun or bool(text)
        return text

    def tokens(self) -> list[int]:
        """Returns the whole block, for the answer to follow. It is closed here if the model did not close it."""
        if not self.opened:
            return []
        ends = self._model.vocabulary.end_tokens
        written = [step.token for step in self._transcript.steps if step.token not in ends]
        return written + (self._model.encoder.encode(self._style.gap) if self.done else self.ending)

    def _read(self) -> Reader[None]:
        cursor = self._cursor
        if not self.opened:
            while not cursor.pending.strip():
                yield
            cursor.take(len(cursor.pending) - len(cursor.pending.lstrip()))
            if found := (yield from cursor.look([self._style.opening])):
                cursor.take(len(found))
                self.opened = True
        if self.opened:
            yield from cursor.until([self._style.closing], self._keep)
        self.done = True

    def _keep(self, text: str) -> None:
        self._unsent += text
