"""Serves the routes that count and spell tokens. They run no model, and count only towards a key's requests."""

from mortise_gateway.dialects.dialect import Body
from mortise_gateway.dialects.messages.request import MessagesRequest, TokenCount
from mortise_gateway.dialects.responses.request import InputTokens, ResponseRequest
from mortise_gateway.dialects.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from mortise_gateway.dialects.wire import refusal
from mortise_gateway.http.admission import Admission
from mortise_gateway.http.body import read_body, read_request


async def count_message_tokens(admission: Admission) -> TokenCount:
    return {"input_tokens": await _count(admission, MessagesRequest)}


async def count_input_tokens(admission: Admission) -> InputTokens:
    return {"object": "response.input_tokens", "input_tokens": await _count(admission, ResponseRequest)}


async def tokenize(admission: Admission) -> Tokenized:
    context = await admission.admit()
    body, request = await read_request(admission, TokenizeRequest)
    backend = admission.backend_for(request.model)
    if attached := request.prompts[0].attachments:
        raise refusal(attached[0].origin, "has no token ids: count with /v1/responses/input_tokens instead")
    tokenizer = await backend.tokenizer(context)
    tokens = await tokenizer.tokenize(request)
    reply = Tokenized(count=len(tokens), max_model_len=backend.facts.context_length, tokens=tokens)
    if body.return_token_strs:
        reply["token_strs"] = await tokenizer.spell(tokens)
    return reply


async def detokenize(admission: Admission) -> Detokenized:
    context = await admission.admit()
    body = await read_body(admission, DetokenizeRequest)
    tokenizer = await admission.backend_for(body.model).tokenizer(context)
    text = await tokenizer.detokenize(body.tokens)
    return {"prompt": text, "content": text}


async def _count(admission: Admission, kind: type[Body]) -> int:
    context = await admission.admit()
    _, request = await read_request(admission, kind)
    tokenizer = await admission.backend_for(request.model).tokenizer(context)
    return await tokenizer.count(request)
