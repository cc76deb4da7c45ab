"""Checks a request against the model's context length and vocabulary."""

from collections.abc import Collection, Iterable

from mortise_common.errors import ContextLengthError, InvalidRequestError


def checked_budget(
    prompt: Collection[int],
    max_tokens: int,
    *,
    generated: Iterable[int],
    biased: Iterable[int],
    context_length: int,
    vocab_size: int,
) -> int:
    """Refuses a request that can never run, and cuts its budget down to what the context leaves."""
    if not prompt:
        raise InvalidRequestError("the prompt has no tokens", "prompt_tokens")
    if max_tokens < 1:
        raise InvalidRequestError("max_tokens must be at least 1", "max_tokens")
    if (room := context_length - len(prompt)) < 1:
        message = f"the prompt has {len(prompt)} tokens, which leaves no room in a context of {context_length}"
        raise ContextLengthError(message, "prompt_tokens")
    for name, tokens in [("prompt_tokens", prompt), ("generated_tokens", generated), ("logit_bias", biased)]:
        if (highest := max(tokens, default=0)) >= vocab_size:
            raise InvalidRequestError(f"{name} has the token {highest}, but the last token is {vocab_size - 1}", name)
    return min(max_tokens, room)
