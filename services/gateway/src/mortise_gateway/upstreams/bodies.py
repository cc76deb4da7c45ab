"""The body of a request to an upstream. Only checked values go into it, and never a field as the client sent it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from mortise_gateway.generation.retries import temperature_for
from mortise_gateway.prompts.history import History
from mortise_gateway.prompts.probe import Abilities
from mortise_gateway.request import Conversation, Message, RawPrompt, Request
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.upstreams.providers import Fields, Provider
from mortise_gateway.upstreams.tactics import Tactic

# One system message and alternating roles, which every chat template takes.
_PLAIN = Abilities(system_role=True, late_system_role=False, repeated_roles=False)
_NATIVE = replace(_PLAIN, calls=True, parallel_calls=True, results=True, textual_arguments=True)
_MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class Bodies:
    model: str
    provider: Provider
    form: ToolFormat
    request: Request
    prompt: Conversation | RawPrompt
    choice: int

    @property
    def path(self) -> str:
        return "/chat/completions" if isinstance(self.prompt, Conversation) else "/completions"

    def write(self, tactic: Tactic, corrections: Sequence[Message], attempt: int, *, stream: bool) -> Fields:
        request, prompt = self.request, self.prompt
        body: Fields = {"model": self.model, **self._settings(attempt), **tactic.fields}
        if isinstance(prompt, Conversation):
            history = History(self.form, _NATIVE if tactic.calls == "native" else _PLAIN, protect=lambda value: value)
            turns = history.messages([*prompt.messages, *corrections], tactic.instructions)
            body["messages"] = [{name: turn[name] for name in _MESSAGE_FIELDS if name in turn} for turn in turns]
        else:
            body["prompt"] = prompt.content
        # Elsewhere they would cut constrained text, so the gateway applies them itself.
        if tactic.means is None and 0 < len(request.stop) <= self.provider.most_stops:
            body["stop"] = request.stop
        return body | {"stream": True, **self.provider.stream_fields} if stream else body

    def _settings(self, attempt: int) -> Fields:
        request, chat = self.request, isinstance(self.prompt, Conversation)
        sampling = request.sampling
        ours = {name: value for name, value in asdict(sampling).items() if value}
        ours["temperature"] = temperature_for(sampling, attempt)
        if sampling.seed is not None:
            ours["seed"] = (sampling.seed + 1000 * self.choice + attempt) % 2**31
        if request.max_tokens:
            ours["max_tokens"] = request.max_tokens
        if request.effort:
            ours["reasoning_effort"] = request.effort
        if request.cache_salt:
            ours["cache_salt"] = request.cache_salt
        names = self.provider.names if chat else {**self.provider.names, "max_tokens": "max_tokens"}
        settings = {names[name]: value for name, value in ours.items() if name in names}
        if request.top_logprobs is not None:
            settings |= (
                {"logprobs": True, "top_logprobs": request.top_logprobs} if chat else {"logprobs": request.top_logprobs}
            )
        return settings
