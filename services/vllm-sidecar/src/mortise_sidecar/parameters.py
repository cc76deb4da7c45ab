"""Turns a Generate request into vLLM's fields.

Every setting is sent, as the model's generation config would fill in one that is missing.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mortise_common.errors import InvalidRequestError
from mortise_model.budget import checked_budget
from mortise_proto.v2 import worker_pb2 as wire

# vLLM's sampler has room for no more, and finds that out only inside the engine, where it fails the whole batch.
_MOST_BIASES = 1024


def check(request: wire.GenerateRequest, description: wire.ModelDescription, image_tokens: int = 0) -> int:
    """Refuses a request that can never run, and gives its budget, cut down to what the context leaves."""
    sampling = request.sampling
    budget = checked_budget(
        request.prompt_tokens,
        request.max_tokens,
        generated=request.generated_tokens,
        biased=sampling.logit_bias,
        context_length=description.context_length - image_tokens,
        vocab_size=description.tokenizer.vocab_size,
    )
    if len(sampling.logit_bias) > _MOST_BIASES:
        raise InvalidRequestError(f"logit_bias has {len(sampling.logit_bias)} tokens, and vLLM takes {_MOST_BIASES}")
    # In JSON these would become null, which vLLM reads as its default.
    for field, value in sampling.ListFields():
        if not all(map(math.isfinite, value.values() if field.name == "logit_bias" else [value])):
            raise InvalidRequestError(f"{field.name} must be a finite number")
    return budget


def continuing(request: wire.GenerateRequest, reply: Sequence[int]) -> dict[str, Any]:
    """Returns the fields that make vLLM go on from `reply`."""
    sampling = request.sampling
    fields = {
        "prompt": [*request.prompt_tokens, *reply],
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p or 1.0,
        "min_p": sampling.min_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "repetition_penalty": sampling.repetition_penalty or 1.0,
        "logit_bias": {str(token): bias for token, bias in _biases(sampling, reply).items()} or None,
        # It depends on the position too, so that a token which is drawn again gets new random numbers.
        "seed": int.from_bytes(_digest(f"{sampling.seed} {sampling.choice} {len(reply)}")[:8]) >> 1,
    }
    if request.HasField("top_logprobs"):
        fields["logprobs"] = request.top_logprobs
    if request.priority:
        fields["priority"] = -request.priority  # in vLLM, the lowest goes first
    return fields | salted(request.cache_salt)


def salted(salt: str) -> dict[str, str]:
    """Returns the field that keeps a key's cached prefixes apart. vLLM limits its length and its characters."""
    return {"cache_salt": _digest(salt).hex()} if salt else {}


def _biases(sampling: wire.Sampling, reply: Sequence[int]) -> dict[int, float]:
    """Adds the penalties for the reply so far to the biases. vLLM gets that reply as prompt, and so sees none."""
    biases = dict(sampling.logit_bias)
    if sampling.frequency_penalty or sampling.presence_penalty:
        for token, count in Counter(reply).most_common(_MOST_BIASES - len(biases)):
            biases[token] = biases.get(token, 0) - count * sampling.frequency_penalty - sampling.presence_penalty
    return biases


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
