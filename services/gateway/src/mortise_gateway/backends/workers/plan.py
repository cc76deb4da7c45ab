"""Decides, before anything is generated, what the model is shown and what it may write."""

import asyncio
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from mortise_common.errors import ContextLengthError, InvalidRequestError
from mortise_gateway.backends.workers.affinity import prefix_key
from mortise_gateway.backends.workers.compiler_client import Artifact, CompilerClient
from mortise_gateway.backends.workers.reasoning import thinking_budget
from mortise_gateway.backends.workers.steering import Steering
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.context import CallContext
from mortise_gateway.core.request import Conversation, Message, Prompt, Request, Tooling
from mortise_gateway.generation.attachments import with_readable_attachments
from mortise_gateway.prompts.history import json_or_text
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.prompter import Additions
from mortise_gateway.prompts.thoughts import Thinking
from mortise_gateway.tool_formats.grammar import reply_grammar, with_markers
from mortise_gateway.tool_formats.notations import to_json
from mortise_gateway.tool_formats.parser import Expectation
from mortise_grammar.constraint import (
    Constraint,
    FreeText,
    Grammar,
    Json,
    Node,
    Schema,
    Text,
    sequence,
    walk,
    with_grammars,
)
from mortise_grammar.user_grammars.tokens import with_token_texts

# The tokens of a prompt that is too long are counted until it is this many over.
_COUNTED_EXCESS = 2**17


@dataclass(frozen=True)
class Plan:
    """All that is decided for one prompt. Its choices share it."""

    request: Request
    context: CallContext
    prompt: Prompt
    # An array, because a list takes ten times the memory, and a request may have many long prompts.
    prompt_tokens: "array[int]"
    prefix_key: bytes
    max_tokens: int
    thinking: Thinking
    expectation: Expectation
    artifact: Artifact | None
    cache_hit: bool | None
    # The answer is steered to a valid end within the budget. A call never is.
    closes: bool
    steering: Steering
    # The invisible character that the gateway has put into the client's text, if any. The model may copy it.
    joiner: str
    # The header of the answer, which follows any thinking, where the model has no calls to choose from.
    header: list[int]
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


class Planner:
    """Makes the plans of one request. The requests that it is given have their options resolved."""

    def __init__(self, model: Model, compiler: CompilerClient, context: CallContext, adapter: str = "") -> None:
        self.model = model
        # The key of the adapter that the request is for, if any.
        self.adapter = adapter
        self.compiler = compiler
        self.context = context
        self._most_tokens = model.context_length + _COUNTED_EXCESS

    async def readable(self, request: Request) -> Request:
        """Returns the request with only those attachments that the model is shown."""
        if not request.prompts[0].attachments:
            return request
        reads = self.model.reads_images
        return await asyncio.to_thread(with_readable_attachments, request, reads_images=reads, fetches=False)

    async def plan(self, request: Request, prompt: Prompt) -> Plan:
        self.check_tokens(request.sampling.logit_bias, "logit_bias")
        self.check_tokens(request.stop_token_ids, "stop_token_ids")
        self.check_tokens(request.allowed_token_ids, "allowed_token_ids")
        artifact, cache_hit = None, None
        closes = request.options.close_on_budget and request.answer is not None and not request.tooling.required
        if constraint := await in_thread_if(request.large, lambda: self.constraint(request, prompt)):
            artifact, cache_hit = await self.compiler.get(
                constraint, self.model, self.context, closes=closes, large=request.large
            )

        tokens, thinking, joiner = await in_thread_if(request.large, lambda: self._tokenise(request, prompt))
        header = self._header(request, prompt)
        room = self._room(len(tokens) + len(header), thinking)
        if room < 1:
            raise self._too_long(prompt, len(tokens), exact=len(tokens) <= self._most_tokens)
        max_tokens = room if request.max_tokens is None else min(request.max_tokens, room)
        if artifact and max_tokens < (shortest := artifact.compiled.shortest_reply_tokens):
            cause = f"the shortest valid reply needs {shortest} tokens, and there is room for {max_tokens}"
            raise (ContextLengthError if room < shortest else InvalidRequestError)(f"max_tokens: {cause}", "max_tokens")

        expectation = self.expectation(request, prompt, thinking)
        key = prefix_key(prompt, request.tooling.shown)
        steering = await in_thread_if(request.large or bool(request.bad_words), lambda: Steering(request, self.model))
        return Plan(
            request,
            self.context,
            prompt,
            tokens,
            key,
            max_tokens,
            thinking,
            expectation,
            artifact,
            cache_hit,
            closes,
            steering,
            joiner,
            header,
        )

    async def plan_answer(self, declined: Plan) -> Plan:
        """Plans the request without its tools, for a model that has said that none fits."""
        return await self.plan(replace(declined.request, tooling=Tooling()), declined.prompt)

    async def plan_nudge(self, plan: Plan) -> Plan:
        """Plans for a model that has made the same call again, by asking it for a sentence.

        That would contradict a constraint on the answer, so under one the tools are taken away instead.
        """
        nudged = None if plan.request.answer else await self.plan_reminder(plan, self.model.tool_format.nudge, 0)
        return replace(nudged, nudged=True) if nudged else await self.plan_answer(plan)

    async def plan_reminder(self, plan: Plan, note: str, written: int) -> Plan | None:
        """Adds a note at the conversation's end. Returns None for a raw prompt, or where the context has no room."""
        if not isinstance(plan.prompt, Conversation) or plan.request.continue_final_message:
            return None
        *earlier, last = plan.prompt.messages
        # Where a format has a nudge, a result is shown as the user's text.
        joins = last.role == "user" or (last.role == "tool" and self.model.tool_format.nudge)
        noted = [replace(last, parts=(*last.parts, f"\n\n{note}"))] if joins else [last, Message("user", (note,))]
        return await self._plan_with(plan, replace(plan.prompt, messages=(*earlier, *noted)), written)

    async def plan_follow_up(self, plan: Plan, said: str, question: str, written: int) -> Plan | None:
        """Adds what the model has said, and a question about it. Returns None where the context has no room."""
        assert isinstance(plan.prompt, Conversation)
        messages = (*plan.prompt.messages, Message("assistant", (said,)), Message("user", (question,)))
        return await self._plan_with(plan, replace(plan.prompt, messages=messages), written)

    async def prompt_tokens(self, request: Request) -> list[int]:
        """Returns all the tokens of the request's one prompt, even if they do not fit the context."""
        [prompt] = request.prompts
        tokens, *_ = await in_thread_if(request.large, lambda: self._tokenise_whole(request, prompt))
        if len(tokens) > self._most_tokens:
            raise self._too_long(prompt, len(tokens), exact=False)
        return tokens

    async def _plan_with(self, plan: Plan, prompt: Conversation, written: int) -> Plan | None:
        tokens, *_ = await in_thread_if(plan.request.large, lambda: self._tokenise(plan.request, prompt))
        room = self._room(len(tokens) + len(plan.header), plan.thinking)
        if room <= written:
            return None
        return replace(plan, prompt=prompt, prompt_tokens=tokens, max_tokens=min(plan.max_tokens, room))

    def constraint(self, request: Request, prompt: Prompt) -> Constraint | None:
        """Builds the constraint on the whole reply, with its calls. Returns None for free text."""
        tool_format = self.model.tool_format
        root: Node | None = request.answer.node if request.answer else None
        if request.answer and request.answer.tagged:
            root = with_markers(request.answer.node, self.model.visible_markers)
        if root and (before := self._before_answer(request, prompt)):
            root = sequence(Text(before), root)
        if request.tooling.callable:
            root = reply_grammar(tool_format, request.tooling, root)
        elif root is None and tool_format.trigger in self.model.vocabulary.control_tokens and _has_calls(prompt):
            root = FreeText(tool_format.trigger)  # or the model would follow the history's example
        if root and any(isinstance(node, Grammar) for node in walk(root)):
            root = with_grammars(
                root, lambda node: with_token_texts(node, self.model.vocabulary, self.model.silent_tokens)
            )
        spacing = request.spacing or request.options.whitespace
        return Constraint(root, spacing, request.options.extra_keys, request.options.key_order) if root else None

    def expectation(self, request: Request, prompt: Prompt, thinking: Thinking) -> Expectation:
        """Tells the reply's parser what the constraint lets the model write."""
        frame = self.model.answer_frame if isinstance(prompt, Conversation) else None
        return Expectation(
            self.model.tool_format,
            request.tooling.callable,
            constrained=request.answer is not None,
            stop=request.stop,
            before_answer=self._before_answer(request, prompt),
            trim_start=thinking in (Thinking.OPTIONAL, Thinking.OPENED) and not frame,
            after_answer=frame.closing if frame else "",
        )

    def _header(self, request: Request, prompt: Prompt) -> list[int]:
        frame = self.model.answer_frame
        begins_a_turn = isinstance(prompt, Conversation) and not request.continue_final_message
        chooses = request.tooling.callable and self.model.tool_format.answer_frame
        return self.model.encoder.encode(frame.opening) if frame and begins_a_turn and not chooses else []

    def _room(self, prompt_tokens: int, thinking: Thinking) -> int:
        empty_thought = self.model.empty_thought if thinking is Thinking.UNWANTED else ()
        return self.model.context_length - prompt_tokens - len(empty_thought)

    def _before_answer(self, request: Request, prompt: Prompt) -> str:
        begins_a_turn = isinstance(prompt, Conversation) and not request.continue_final_message
        return self.model.tool_format.before_answer if begins_a_turn else ""

    def _tokenise(self, request: Request, prompt: Prompt) -> "tuple[array[int], Thinking, str]":
        """Returns the prompt's tokens, whether the model may think after them, and the joiner among them."""
        tokens, thinking, joiner = self._tokenise_whole(request, prompt)
        if not tokens:
            raise InvalidRequestError(f"{prompt.origin}: is empty", prompt.origin)
        if request.truncate_prompt_tokens and prompt.attachments:
            raise InvalidRequestError(
                "truncate_prompt_tokens: cannot cut a prompt with images", "truncate_prompt_tokens"
            )
        kept = request.truncate_prompt_tokens or len(tokens)
        if kept < 0:
            kept = max(self.model.context_length - (request.max_tokens or 1), 1)
        return array("I", tokens[-kept:]), thinking, joiner

    def _tokenise_whole(self, request: Request, prompt: Prompt) -> tuple[list[int], Thinking, str]:
        encoder = self.model.encoder
        encode: Callable[[str, str, int], list[int]]
        if isinstance(prompt, Conversation):
            self._check_characters(prompt, self._characters_in(request, prompt))
            (text, thinking), encode = self._write(request, prompt), encoder.encode
        elif isinstance(prompt.content, str):
            text, thinking, encode = prompt.content, Thinking.NEVER, encoder.encode
            encode = encoder.encode_document if prompt.add_special_tokens else encode
        else:
            self.check_tokens(prompt.content, prompt.origin)
            return list(prompt.content), Thinking.NEVER, ""

        self._check_characters(prompt, len(encoder.restore(text)))
        return encode(text, self.context.cache_salt, self._most_tokens), thinking, encoder.joiner_in(text)

    def _check_characters(self, prompt: Prompt, characters: int) -> None:
        """Refuses a prompt that is far too long before it is tokenised, which would take seconds and much memory."""
        if (fewest := characters // self.model.longest_token) > self.model.context_length:
            raise self._too_long(prompt, fewest, exact=False)

    def _characters_in(self, request: Request, conversation: Conversation) -> int:
        """Counts the messages and the tools, before protecting them makes them many times as long."""
        texts = conversation.texts
        texts += [call.arguments for message in conversation.messages for call in message.calls]
        if request.large:
            texts += [tool.description + to_json(tool.parameters.schema) for tool in request.tooling.shown]
        return sum(map(len, texts))

    def _shown_schema(self, request: Request) -> Schema | None:
        node = request.answer.node if request.answer else None
        is_shown = request.options.schema_in_prompt and not request.tooling.required
        return node.schema if isinstance(node, Json) and is_shown else None

    def _write(self, request: Request, conversation: Conversation) -> tuple[str, Thinking]:
        if not request.continue_final_message:
            return self._write_to_reply(request, conversation)
        *earlier, begun = conversation.messages
        text, _ = self._write_to_reply(replace(request, effort="none"), replace(conversation, messages=tuple(earlier)))
        opening = frame.opening if (frame := self.model.answer_frame) else self.model.tool_format.before_answer
        return text + opening + self.model.encoder.protect(begun.text), Thinking.NEVER

    def _write_to_reply(self, request: Request, conversation: Conversation) -> tuple[str, Thinking]:
        schema = self._shown_schema(request)
        additions = Additions(
            request.tooling.shown, schema, request.effort, self.model.context_length, request.template_variables
        )
        write, style = self.model.prompter.write, self.model.thought_style
        if style is None:
            return write(conversation, additions), Thinking.NEVER
        if not thinking_budget(request, request.max_tokens or self.model.context_length):
            return style.forbid(write(conversation, replace(additions, effort="none")))
        # Without an effort, the template's own default holds.
        text = write(conversation, additions)
        return text, style.after(text)

    def check_tokens(self, tokens: Iterable[int], origin: str) -> None:
        size = self.model.vocabulary.size
        for token in tokens:
            if not 0 <= token < size:
                cause = f"{token} is not a token id; this model has 0 to {size - 1}"
                raise InvalidRequestError(f"{origin}: {cause}", origin)

    def _too_long(self, prompt: Prompt, tokens: int, *, exact: bool) -> ContextLengthError:
        error = ContextLengthError(
            f"{prompt.origin}: this model's maximum context length is {self.model.context_length} tokens, "
            f"and the prompt has {'' if exact else 'at least '}{tokens} tokens, which leaves none for a reply",
            prompt.origin,
        )
        error.sizes = tokens, min(self.model.context_length, tokens - 1)
        return error


def _has_calls(prompt: Prompt) -> bool:
    return isinstance(prompt, Conversation) and any(message.calls for message in prompt.messages)
