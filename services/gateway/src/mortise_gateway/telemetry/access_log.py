"""The one line that is logged for each request."""

from dataclasses import asdict

from starlette.types import Scope

from mortise_common.runtime import logs
from mortise_gateway.core.reply import Choice
from mortise_gateway.core.request import Conversation, Message
from mortise_gateway.telemetry.record import GenerationRecord, Record
from mortise_gateway.telemetry.spans import method_of


def log_request(record: Record, scope: Scope, route: str, ended: float) -> None:
    """Logs a request that has ended. The line names its route and not its path, which is the client's text."""
    values: dict[str, object] = {
        "status": record.status,
        "code": record.error.code if record.error else None,
        "duration_ms": round(1000 * (ended - record.began), 1),
        "model": record.model or None,
        "key_name": scope.get("key_name") or None,
    }
    if (meter := record.meter) and (record.generation or meter.prompt):
        values |= {"prompt_tokens": meter.prompt, "cached_tokens": meter.cached, "completion_tokens": meter.completion}
    if generation := record.generation:
        values |= _generated(record, generation)
        if logs.with_prompts:
            values |= _texts(generation)
    if record.error and (logs.with_prompts or record.status >= 500):
        values["error"] = logs.describe(record.error)
    logs.access.info("%s %s", method_of(scope), route, extra=logs.fields(**values))


def _generated(record: Record, generation: GenerationRecord) -> dict[str, object]:
    first, reply = generation.first_token_at, generation.reply
    return {
        "served_by": reply.model if reply.model != record.model else None,
        "constraint": generation.constraint,
        "outcome": ",".join(sorted(set(record.outcomes))) or None,
        "first_token_ms": first and round(1000 * (first - record.began), 1),
    }


def _texts(generation: GenerationRecord) -> dict[str, object]:
    return {
        "prompts": [
            list(map(_logged_message, prompt.messages)) if isinstance(prompt, Conversation) else prompt.content
            for prompt in generation.request.prompts
        ],
        "replies": list(map(_logged_choice, generation.reply.choices)),
    }


def _logged_choice(choice: Choice) -> dict[str, object]:
    calls = [{"name": call.name, "arguments": call.arguments} for call in choice.calls]
    return _filled({"reasoning": choice.reasoning, "content": choice.content, "calls": calls})


def _logged_message(message: Message) -> dict[str, object]:
    return _filled({"role": message.role, "content": message.text, **asdict(message), "parts": None})


def _filled(values: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value}
