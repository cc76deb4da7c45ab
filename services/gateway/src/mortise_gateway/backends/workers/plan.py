"""Decides, before anything is generated, what the model is shown and what it may write."""

from array import array
from dataclasses import dataclass, replace
from functools import cached_property

from mortise_common.errors import ContextLengthError, InvalidRequestError
from mortise_gateway.backends.workers.affinity import prefix_key
from mortise_gateway.backends.workers.compiler_client import Artifact, CompilerClient
from mortise_gateway.backends.workers.prompt_tokens import Tokenised, check_token_ids, tokenise, too_long
from mortise_gateway.backends.workers.steering import Steering
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.context import CallContext
from mortise_gateway.core.request import Conversation, Message, Prompt, Request, Tooling
from mortise_gateway.prompts.history import json_or_text
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.thoughts import Thinking
from mortise_gateway.tool_formats.grammar import reply_grammar, with_markers
from mortise_gateway.tool_formats.parser import Expectation
from mortise_grammar.constraint import Constraint, FreeText, Grammar, Json, Node, Text, sequence, walk, with_grammars
from mortise_grammar.user_grammars.tokens import with_token_texts


@dataclass(frozen=True)
class Plan:
    """All that is decided for one prompt. Its choices share it."""

    request: Request
    context: CallContext

    # What the model is shown. `Tokenised` explains the three after the prompt.
    prompt: Prompt
    prompt_tokens: "array[int]"
    thinking: Thinking
    joiner: str
    # The header of the answer, which follows any thinking, where the model has no calls to choose from.
    header: list[int]
    prefix_key: bytes

    # What it may write. Free text has no artifact.
    max_tokens: int
    artifact: Artifact | None
    cache_hit: bool | None
    # The answer is steered to a valid end within the budget. A call never is.
    closes: bool
    steering: Steering
    expectation: Expectation
    # The model has made a call again, and has been asked for a sentence instead.
    nudged: bool = False

    @cached_property
    def answered_calls(self) -> list[tuple[str, object]]:
        """Lists the calls whose results the model has just been given, if it is one that would make them again."""
        messages = self.prompt.messages if isinstance(self.prompt, Conversation) else ()
        if not self.expectation.tool_format.nudge or self.request.tooling.required or self.nudged:
            return []
        last = next((message for message in reversed(messages) if message.role != "tool"), None)
        calls = last.calls if last and last is not messages[-1] else ()
        return [(call.name, json_or_text(call.arguments or "{}")) for call in calls]

    @property
    def holds_json(self) -> bool:
        answer = self.request.answer
        return isinstance(answer.node, Json) if answer else bool(self.request.tooling.callable)


@dataclass(frozen=True)
class Planner:
    """Makes the plans of one request, and changes them as a reply calls for. The request's options are resolved."""

    model: Model
    compiler: CompilerClient
    context: CallContext
    # The key of the adapter that the request is for, if any.
    adapter: str = ""

    async def plan(self, request: Request, prompt: Prompt) -> Plan:
        """Compiles the constraint, tokenises the prompt, and sees that the context has room for a valid reply."""
        model = self.model
        check_token_ids(model, request.sampling.logit_bias, "logit_bias")
        check_token_ids(model, request.stop_token_ids, "stop_token_ids")
        check_token_ids(model, request.allowed_token_ids, "allowed_token_ids")

        artifact, cache_hit = None, None
        closes = request.options.close_on_budget and request.answer is not None and not request.tooling.required
        if constraint := await in_thread_if(request.large, lambda: self.constraint(request, prompt)):
            artifact, cache_hit = await self.compiler.get(
                constraint, model, self.context, closes=closes, large=request.large
            )

        tokens, thinking, joiner = await self._tokenise(request, prompt)
        header = self._header(request)
        room = self._room(len(tokens) + len(header), thinking)
        if room < 1:
            raise too_long(model, prompt, len(tokens))
        max_tokens = room if request.max_tokens is None else min(request.max_tokens, room)
        if artifact and max_tokens < (shortest := artifact.compiled.shortest_reply_tokens):
            cause = f"the shortest valid reply needs {shortest} tokens, and there is room for {max_tokens}"
            raise (ContextLengthError if room < shortest else InvalidRequestError)(f"max_tokens: {cause}", "max_tokens")

        return Plan(
            request=request,
            context=self.context,
            prompt=prompt,
            prompt_tokens=tokens,
            thinking=thinking,
            joiner=joiner,
            header=header,
            prefix_key=prefix_key(prompt, request.tooling.shown),
            max_tokens=max_tokens,
            artifact=artifact,
            cache_hit=cache_hit,
            closes=closes,
            steering=await in_thread_if(request.large or bool(request.bad_words), lambda: Steering(request, model)),
            expectation=self.expectation(request, prompt, thinking),
        )

    def constraint(self, request: Request, prompt: Prompt) -> Constraint | None:
        """Builds the constraint on the whole reply, with its calls. Returns None for free text."""
        model, tool_format = self.model, self.model.tool_format
        root: Node | None = request.answer.node if request.answer else None
        if request.answer and request.answer.tagged:
            root = with_markers(request.answer.node, model.visible_markers)
        if root and request.begins_a_turn and tool_format.before_answer:
            root = sequence(Text(tool_format.before_answer), root)
        if request.tooling.callable:
            root = reply_grammar(tool_format, request.tooling, root)
        elif root is None and tool_format.trigger in model.vocabulary.control_tokens and _has_calls(prompt):
            root = FreeText(tool_format.trigger)  # or the model would follow the history's example
        if root is None:
            return None
        if any(isinstance(node, Grammar) for node in walk(root)):
            root = with_grammars(root, lambda node: with_token_texts(node, model.vocabulary, model.silent_tokens))
        options = request.options
        return Constraint(root, request.spacing or options.whitespace, options.extra_keys, options.key_order)

    def expectation(self, request: Request, prompt: Prompt, thinking: Thinking) -> Expectation:
        """Tells the reply's parser what the constraint lets the model write."""
        frame = self.model.answer_frame if isinstance(prompt, Conversation) else None
        return Expectation(
            self.model.tool_format,
            request.tooling.callable,
            constrained=request.answer is not None,
            stop=request.stop,
            before_answer=self.model.tool_format.before_answer if request.begins_a_turn else "",
            trim_start=thinking in (Thinking.OPTIONAL, Thinking.OPENED) and not frame,
            after_answer=frame.closing if frame else "",
        )

    async def without_tools(self, plan: Plan) -> Plan:
        """Plans for a model that has said that no tool fits."""
        return await self.plan(replace(plan.request, tooling=Tooling()), plan.prompt)

    async def with_nudge(self, plan: Plan) -> Plan:
        """Plans for a model that has made the same call again, by asking it for a sentence.

        That would contradict a constraint on the answer, so under one the tools are taken away instead.
        """
        nudged = None if plan.request.answer else await self.with_note(plan, self.model.tool_format.nudge, 0)
        return replace(nudged, nudged=True) if nudged else await self.without_tools(plan)

    async def with_note(self, plan: Plan, note: str, written: int) -> Plan | None:
        """Adds a note at the conversation's end. Returns None where it has no end to add to, or no room."""
        if not isinstance(plan.prompt, Conversation) or plan.request.continue_final_message:
            return None
        *earlier, last = plan.prompt.messages
        # Where a format has a nudge, a result is shown as the user's text.
        joins = last.role == "user" or (last.role == "tool" and self.model.tool_format.nudge)
        noted = [replace(last, parts=(*last.parts, f"\n\n{note}"))] if joins else [last, Message("user", (note,))]
        return await self._with_prompt(plan, replace(plan.prompt, messages=(*earlier, *noted)), written)

    async def with_follow_up(self, plan: Plan, said: str, question: str, written: int) -> Plan | None:
        """Adds what the model has said, and a question about it. Returns None where the context has no room."""
        assert isinstance(plan.prompt, Conversation)
        messages = (*plan.prompt.messages, Message("assistant", (said,)), Message("user", (question,)))
        return await self._with_prompt(plan, replace(plan.prompt, messages=messages), written)

    async def _with_prompt(self, plan: Plan, prompt: Conversation, written: int) -> Plan | None:
        """Changes the prompt, unless that leaves no room beyond the tokens that the reply has `written`."""
        tokens = (await self._tokenise(plan.request, prompt)).tokens
        room = self._room(len(tokens) + len(plan.header), plan.thinking)
        if room <= written:
            return None
        return replace(plan, prompt=prompt, prompt_tokens=tokens, max_tokens=min(plan.max_tokens, room))

    async def _tokenise(self, request: Request, prompt: Prompt) -> Tokenised:
        return await in_thread_if(request.large, lambda: tokenise(self.model, request, prompt, self.context.cache_salt))

    def _header(self, request: Request) -> list[int]:
        frame = self.model.answer_frame
        chooses = request.tooling.callable and self.model.tool_format.answer_frame
        return self.model.encoder.encode(frame.opening) if frame and request.begins_a_turn and not chooses else []

    def _room(self, prompt_tokens: int, thinking: Thinking) -> int:
        empty_thought = self.model.empty_thought if thinking is Thinking.UNWANTED else ()
        return self.model.context_length - prompt_tokens - len(empty_thought)


def _has_calls(prompt: Prompt) -> bool:
    return isinstance(prompt, Conversation) and any(message.calls for message in prompt.messages)
