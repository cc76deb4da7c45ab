"""Proves that vLLM holds a grammar, from the start of a reply and from its middle, before the sidecar is ready."""

import re

from mortise_common.errors import MortiseError, OverloadedError, StartupError, UnavailableError
from mortise_grammar.cfg import answer_text
from mortise_proto.v2 import worker_pb2 as wire
from mortise_sidecar.generation import Generation
from mortise_sidecar.model import ServedModel
from mortise_sidecar.vllm import Vllm

_GUIDANCE_FLAG = """--structured-outputs-config '{"backend": "guidance"}'"""

# The name is nothing that a model would write by itself.
_PATTERN = r"(qz|zq)=[0-9]{2}, ok=(yes|no)\."


async def self_test(vllm: Vllm, model: ServedModel) -> None:
    try:
        if await _generate(vllm, model, ""):
            raise MortiseError("vLLM did not keep to the grammar")
        await _generate(vllm, model, "qz=1")
    except (UnavailableError, OverloadedError):
        raise
    except MortiseError as error:
        raise StartupError(f"the self-test failed: {error}. vLLM must be started with {_GUIDANCE_FLAG}") from None


async def _generate(vllm: Vllm, model: ServedModel, begun: str) -> bool:
    """Finishes a reply that starts with `begun`, checks it, and returns whether it had to be steered."""
    vocabulary = model.vocabulary
    request = wire.GenerateRequest(
        request_id="self-test",
        prompt_tokens=vocabulary.encode("Hello"),
        generated_tokens=vocabulary.encode(begun),
        max_tokens=32,
        grammar=wire.Grammar(text=answer_text(f"/{_PATTERN}/")),
    )
    generation = Generation(vllm, model, request)
    tokens = [token async for message in generation.messages() for token in message.tokens]
    if not re.fullmatch(_PATTERN, text := begun + vocabulary.spellings.join(tokens).decode(errors="replace")):
        raise MortiseError(f"it wrote {text!r}, which does not match {_PATTERN}")
    return generation.steered
