"""Writes the body of a request to an upstream, from checked values and never from a field as the client sent it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from mortise_gateway.backends.upstream.parameters import settings_for
from mortise_gateway.backends.upstream.providers import PAST_REASONING, Fields
from mortise_gateway.backends.upstream.strategies import Strategy, StrategyPlanner
from mortise_gateway.core.request import Attachment, Conversation, Message, Prompt, Request
from mortise_gateway.prompts import probe
from mortise_gateway.prompts.history import History

_MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class RequestBuilder:
    """Writes the requests of one choice."""

    model: str
    planner: StrategyPlanner
    cache_salt: str
    prompt: Prompt
    choice: int

    @property
    def path(self) -> str:
        return "/chat/completions" if isinstance(self.prompt, Conversation) else "/completions"

    def without(self, fields: Sequence[str]) -> Self:
        """Returns a builder that leaves these fields out."""
        return replace(self, planner=replace(self.planner, provider=self.planner.provider.without(fields)))

    def write(
        self, request: Request, strategy: Strategy, corrections: Sequence[Message], attempt: int, *, stream: bool
    ) -> Fields:
        provider, prompt = self.planner.provider, self.prompt
        chat = isinstance(prompt, Conversation)
        settings = settings_for(request, provider, self.cache_salt, chat=chat, choice=self.choice, attempt=attempt)
        body: Fields = {"model": self.model, **settings, **strategy.fields}
        if isinstance(prompt, Conversation):
            body["messages"] = self._messages(prompt.messages, corrections, strategy)
        else:
            body["prompt"] = prompt.content
        # Elsewhere they would cut constrained text, so the gateway applies them itself.
        if strategy.means is None and "stop" in provider.names and 0 < len(request.stop) <= provider.most_stops:
            body["stop"] = request.stop
        return body | {"stream": True, **provider.stream_fields} if stream else body

    def _messages(
        self, messages: Sequence[Message], corrections: Sequence[Message], strategy: Strategy
    ) -> list[Fields]:
        # Roles that alternate are what every chat template takes.
        shape = probe.TemplateCapabilities(
            system_role=True, late_system_role=True, repeated_roles=self.planner.provider.any_roles
        )
        if strategy.calls == "native":
            shape = replace(shape, calls=True, parallel_calls=True, results=True, textual_arguments=True)
        ordered = messages if self.planner.features.late_system else _system_first(messages)
        history = History(self.planner.tool_format, shape, protect=lambda value: value, image_part=_image_part)
        turns = history.messages([*ordered, *corrections], strategy.instructions)
        return [self._message(turn) for turn in turns]

    def _message(self, turn: Fields) -> Fields:
        message, provider = {name: turn[name] for name in _MESSAGE_FIELDS if name in turn}, self.planner.provider
        if "tool_call_id" in turn:
            message["role"] = "tool"  # the API's word, whatever the tool format's own is
        if turn.get("reasoning_content") and PAST_REASONING in provider.names:
            message |= provider.past_reasoning(turn)
        return message


def _image_part(image: Attachment) -> Fields:
    return {"type": "image_url", "image_url": {"url": image.url} | ({"detail": image.detail} if image.detail else {})}


def _system_first(messages: Sequence[Message]) -> list[Message]:
    """Moves later system messages to the first, where they lose their place but keep their authority."""
    ordered = sorted(messages, key=lambda message: message.role != "system")
    if ordered and ordered[-1].role == "assistant" and messages[-1].role == "system":
        # It was also the turn to be answered, and a server would carry on the assistant's instead.
        ordered.append(replace(messages[-1], role="user"))
    return ordered
