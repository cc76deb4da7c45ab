"""What must hold whatever the model. e2e/real_vllm.py runs these against a real vLLM too."""

import json
import math
import re

import pytest
from grpc import StatusCode

from mortise_proto.v2 import worker_pb2 as wire

ORDER = r'\{"dish": "[a-zé ]{3,12}", "count": [1-9][0-9]?, "hot": (true|false)\}'
GRAMMAR = f"start: /{ORDER}/"
NESTED = 'start: list\nlist: "[" item (", " item){3} "]"\nitem: /"[a-z]{8,}"/ | list'
WARM = wire.Sampling(temperature=1, seed=7)


def test_the_description_is_the_models_with_the_context_of_vllm(sidecar, local):
    description = sidecar.description
    assert description.tokenizer.definition == local.tokens.definition
    assert "<|im_start|>" in description.chat_template
    assert 0 < description.context_length < 8192
    again = sidecar.stub.Describe(wire.DescribeRequest(known_digest=description.digest))
    assert again == wire.ModelDescription(digest=description.digest)


def test_a_finished_grammar_ends_the_reply_without_an_end_token(sidecar):
    reply = sidecar.generate(GRAMMAR, sampling=WARM)
    assert re.fullmatch(ORDER, reply.text)
    assert reply.stopped
    assert reply.tokens[-1] not in sidecar.ends
    assert {*reply.forced} == {True, False}


def test_a_reply_resumes_from_any_token(sidecar):
    tokens = sidecar.generate(GRAMMAR, sampling=WARM).tokens
    for count in (*range(1, len(tokens), 3), len(tokens)):
        resumed = sidecar.generate(GRAMMAR, generated_tokens=tokens[:count], sampling=WARM)
        assert re.fullmatch(ORDER, resumed.text)
        assert resumed.stopped
    assert resumed.tokens == []


def test_resumed_tokens_count_for_the_budget(sidecar):
    begun = sidecar.vocabulary.encode("one two")
    for text in ("start: /[a-z ]{200}/", None):
        sampling = wire.Sampling(logit_bias=dict.fromkeys(sidecar.ends, -100))
        reply = sidecar.generate(text, generated_tokens=begun, max_tokens=5, sampling=sampling)
        assert (len(reply.tokens), reply.stopped) == (3, False)


def test_a_banned_token_is_avoided_in_mid_reply(sidecar):
    begun, text = sidecar.vocabulary.encode("say"), "start: /say [a-z]{40}/"
    [first] = sidecar.generate(text, generated_tokens=begun, max_tokens=2).tokens
    sampling = wire.Sampling(logit_bias={first: -100})
    assert sidecar.generate(text, generated_tokens=begun, max_tokens=2, sampling=sampling).tokens != [first]


def test_control_tokens_are_held_by_id(sidecar):
    text = 'start: /[ab]/ <[1]> /[cd]/ (<[3]> | <[4]>) "."'
    for begun in ([], sidecar.vocabulary.encode("a")):
        tokens = [*begun, *sidecar.generate(text, generated_tokens=begun).tokens]
        assert tokens[1] == 1
        assert tokens[3] in (3, 4)


def test_an_open_grammar_ends_with_an_end_token(sidecar):
    sampling = wire.Sampling(logit_bias=dict.fromkeys(sidecar.ends, 100))
    for begun in ([], sidecar.vocabulary.encode("a")):
        reply = sidecar.generate("start: /a[bc][a-z]*/", generated_tokens=begun, sampling=sampling)
        assert reply.stopped
        assert reply.tokens[-1] in sidecar.ends


def test_close_on_budget_gives_a_valid_end(sidecar):
    assert not sidecar.generate(NESTED, max_tokens=40, sampling=wire.Sampling(logit_bias={81: 100})).stopped
    reply = sidecar.generate(NESTED, max_tokens=40, sampling=wire.Sampling(logit_bias={81: 100}), close=True)
    assert (reply.stopped, reply.closed_early) == (True, True)
    assert len(reply.tokens) <= 40
    assert len(json.loads(reply.text)) == 4


@pytest.mark.parametrize("begun", ["", "n"])
def test_logprobs_are_taken_over_the_allowed_tokens(sidecar, begun):
    tokens = sidecar.vocabulary.encode(begun)
    reply = sidecar.generate("start: /n=[123],[45]/", generated_tokens=tokens, top_logprobs=5, sampling=WARM)
    chosen = [entry for entry, forced in zip(reply.logprobs, reply.forced, strict=True) if not forced]
    assert [len(entry.top_tokens) for entry in chosen] == [3, 2]
    for entry in chosen:
        assert sum(map(math.exp, entry.top_logprobs)) == pytest.approx(1, abs=0.02)
        assert list(entry.top_logprobs) == sorted(entry.top_logprobs, reverse=True)
    assert {entry.logprob for entry in reply.logprobs if entry not in chosen} == {0}


def test_the_seed_and_the_choice_decide_the_reply(sidecar):
    def digits(**fields):
        sampling = wire.Sampling(temperature=2, **fields)
        return sidecar.generate("start: /[0-9]{10}/", sampling=sampling, cache_salt="a/b" * 99).text

    assert digits(seed=2**64 - 1) == digits(seed=2**64 - 1)
    assert len({digits(seed=1), digits(seed=2), digits(seed=1, choice=1)}) == 3


def test_the_budget_is_cut_to_the_context(sidecar):
    prompt = [504] * (sidecar.description.context_length - 2)
    reply = sidecar.generate("start: /[0-9]{10}/", prompt_tokens=prompt)
    assert (len(reply.tokens), reply.stopped) == (2, False)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model_digest": "other"}, StatusCode.FAILED_PRECONDITION, "digest"),
        ({"prompt_tokens": []}, StatusCode.INVALID_ARGUMENT, "no tokens"),
        ({"prompt_tokens": [1] * 9000}, StatusCode.OUT_OF_RANGE, "no room"),
        ({"prompt_tokens": [10**6]}, StatusCode.INVALID_ARGUMENT, "prompt_tokens has the token 1000000"),
        ({"max_tokens": 0}, StatusCode.INVALID_ARGUMENT, "max_tokens"),
        ({"text": "start: ("}, StatusCode.INVALID_ARGUMENT, "the grammar cannot be used"),
        ({"text": GRAMMAR, "generated_tokens": [504]}, StatusCode.ABORTED, ""),
        ({"text": GRAMMAR, "sampling": {"temperature": 3}}, StatusCode.INVALID_ARGUMENT, "temperature"),
        ({"sampling": {"top_p": math.nan}}, StatusCode.INVALID_ARGUMENT, "top_p must be a finite number"),
        ({"sampling": {"logit_bias": dict.fromkeys(range(1025), 1)}}, StatusCode.INVALID_ARGUMENT, "takes 1024"),
    ],
)
def test_a_bad_request_gets_the_workers_status(sidecar, fields, status, cause):
    code, details = sidecar.failure(**fields)
    assert code == status
    assert cause in details
