"""Turns a request's prompt into the model's tokens. One that is far too long is refused before that takes long."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mortise_common.errors import ContextLengthError, InvalidRequestError
from mortise_gateway.core.request import Conversation, Prompt, Request
from mortise_gateway.prompts.model import Model
from mortise_gateway.prompts.prompter import Additions
from mortise_gateway.prompts.thoughts import Thinking, thinking_budget
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.constraint import Json

# The tokens of a prompt that is too long are counted until it is this many over.
_COUNTED_EXCESS = 2**17


class Tokenised(NamedTuple):
    # An array, because a list takes ten times the memory, and a request may have many long prompts.
    tokens: "array[int]"
    # Whether the model may think after the prompt.
    thinking: Thinking
    # The invisible character that the gateway has put into the client's text, if any. The model may copy it.
    joiner: str


def tokenise(model: Model, request: Request, prompt: Prompt, salt: str) -> Tokenised:
    """Tokenises a prompt for a reply, and keeps only its end if the request asks for that."""
    tokens, thinking, joiner = _encode(model, request, prompt, salt)
    if not tokens:
        raise InvalidRequestError(f"{prompt.origin}: is empty", prompt.origin)
    if request.truncate_prompt_tokens and prompt.attachments:
        raise InvalidRequestError("truncate_prompt_tokens: cannot cut a prompt with images", "truncate_prompt_tokens")
    kept = request.truncate_prompt_tokens or len(tokens)
    if kept < 0:
        kept = max(model.context_length - (request.max_tokens or 1), 1)
    return Tokenised(array("I", tokens[-kept:]), thinking, joiner)


def all_tokens(model: Model, request: Request, salt: str) -> list[int]:
    """Returns all the tokens of the request's one prompt, even if they do not fit the context."""
    [prompt] = request.prompts
    tokens, _, _ = _encode(model, request, prompt, salt)
    if len(tokens) > _most_counted(model):
        raise too_long(model, prompt, len(tokens))
    return tokens


def check_token_ids(model: Model, tokens: Iterable[int], origin: str) -> None:
    size = model.vocabulary.size
    for token in tokens:
        if not 0 <= token < size:
            raise InvalidRequestError(f"{origin}: {token} is not a token id; this model has 0 to {size - 1}", origin)


def too_long(model: Model, prompt: Prompt, tokens: int, *, estimated: bool = False) -> ContextLengthError:
    count = f"at least {tokens}" if estimated or tokens > _most_counted(model) else str(tokens)
    error = ContextLengthError(
        f"{prompt.origin}: this model's maximum context length is {model.context_length} tokens, "
        f"and the prompt has {count} tokens, which leaves none for a reply",
        prompt.origin,
    )
    error.sizes = tokens, min(model.context_length, tokens - 1)
    return error


def _most_counted(model: Model) -> int:
    return model.context_length + _COUNTED_EXCESS


def _encode(model: Model, request: Request, prompt: Prompt, salt: str) -> tuple[list[int], Thinking, str]:
    encoder, encode = model.encoder, model.encoder.encode
    if isinstance(prompt, Conversation):
        # Protecting the client's texts can make them many times as long, so they are measured before that too.
        _check_length(model, prompt, _client_texts(request, prompt))
        write = _write_continuation if request.continue_final_message else _write
        text, thinking = write(model, request, prompt)
    elif isinstance(prompt.content, str):
        text, thinking = prompt.content, Thinking.NEVER
        if prompt.add_special_tokens:
            encode = encoder.encode_document
    else:
        check_token_ids(model, prompt.content, prompt.origin)
        return list(prompt.content), Thinking.NEVER, ""
    _check_length(model, prompt, [encoder.restore(text)])
    return encode(text, salt, _most_counted(model)), thinking, encoder.joiner_in(text)


def _check_length(model: Model, prompt: Prompt, texts: Sequence[str]) -> None:
    """Refuses texts that cannot fit in any tokens. To tokenise them would take seconds and much memory."""
    if (fewest := sum(map(len, texts)) // model.longest_token) > model.context_length:
        raise too_long(model, prompt, fewest, estimated=True)


def _client_texts(request: Request, conversation: Conversation) -> list[str]:
    texts = conversation.texts + [call.arguments for message in conversation.messages for call in message.calls]
    if request.large:
        texts += [tool.description + to_json(tool.parameters.schema) for tool in request.tooling.shown]
    return texts


def _write(model: Model, request: Request, conversation: Conversation) -> tuple[str, Thinking]:
    """Writes the prompt up to where the reply begins."""
    node = request.answer.node if request.answer else None
    shows_schema = request.options.schema_in_prompt and not request.tooling.required
    schema = node.schema if isinstance(node, Json) and shows_schema else None
    additions = Additions(
        request.tooling.shown, schema, request.effort, model.context_length, request.template_variables
    )
    write, style = model.prompter.write, model.thought_style
    if style is None:
        return write(conversation, additions), Thinking.NEVER
    if not thinking_budget(request, request.max_tokens or model.context_length):
        return style.forbid(write(conversation, replace(additions, effort="none")))
    # Without an effort, the template's own default holds.
    text = write(conversation, additions)
    return text, style.after(text)


def _write_continuation(model: Model, request: Request, conversation: Conversation) -> tuple[str, Thinking]:
    """Writes the prompt with its last message as the start of the reply."""
    *earlier, begun = conversation.messages
    text, _ = _write(model, replace(request, effort="none"), replace(conversation, messages=tuple(earlier)))
    opening = model.answer_frame.opening if model.answer_frame else model.tool_format.before_answer
    return text + opening + model.encoder.protect(begun.text), Thinking.NEVER
