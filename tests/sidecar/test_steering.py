"""Where vLLM cannot hold the grammar by itself."""

import re
from collections import Counter

import numpy as np
import pytest
from grpc import StatusCode

from mortise_grammar.cfg import ANSWER, CALLS, answer_text
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2 import worker_pb2 as wire
from mortise_proto.v2.grammar_pb2 import Branch, GrammarText
from mortise_sidecar import grammars
from tests.sidecar.fake_vllm import END
from tests.sidecar.support import PROMPT
from tests.sidecar.test_replies import GRAMMAR, ORDER

SOUP = '{"dish": "onion soup", "count": 12, "hot": true}'
ALIKE = GrammarText(
    branches=[Branch(kind=CALLS, start=r'"{\"name\": \"get\"}"'), Branch(kind=ANSWER, start="answer")],
    rules='answer: "{" /"[a-z]+"/ ": " /[0-9]/ "}"',
)


def prefer(fake, sidecar, text):
    fake.prompt, fake.script = PROMPT, sidecar.vocabulary.encode(text)


def test_a_reply_takes_one_request_and_so_does_its_rest_if_the_model_behaves(sidecar, fake):
    prefer(fake, sidecar, SOUP)
    reply = sidecar.generate(GRAMMAR)
    assert reply.text == SOUP
    assert sidecar.generate(GRAMMAR, generated_tokens=reply.tokens[:6]).text == SOUP
    whole, rest = fake.requests
    assert ORDER in whole["structured_outputs"]["grammar"]
    assert rest["prompt"] == PROMPT + reply.tokens[:6]


def test_a_greedy_reply_is_the_same_when_it_is_resumed(sidecar, fake):
    text = "start: /[a-f]{30}[0-9]{3}/"
    tokens = sidecar.generate(text).tokens
    assert sidecar.generate(text, generated_tokens=tokens[:2]).tokens == tokens[2:]
    assert len(fake.requests) > 5


def test_steering_keeps_the_masked_distribution(sidecar, fake):
    [one], [two], [other] = map(sidecar.vocabulary.encode, "12x")
    logits = np.full(sidecar.vocabulary.size, -np.inf, np.float32)
    logits[[one, two, other]] = np.log([0.45, 0.15, 0.4])
    fake.logits = lambda _: logits.copy()
    sampling = wire.Sampling(temperature=1)
    reply = sidecar.generate("start: /[12]+/", generated_tokens=[one], max_tokens=301, sampling=sampling)
    assert Counter(reply.tokens) == {one: pytest.approx(225, abs=22), two: pytest.approx(75, abs=22)}


@pytest.mark.parametrize("wanted", ['{"name": "get"}', '{"name": 1}', '{"age": 1}'])
def test_a_call_and_an_answer_that_begin_alike_are_both_possible(sidecar, fake, wanted):
    prefer(fake, sidecar, wanted)
    assert sidecar.generate(ALIKE).text == wanted


def test_a_call_and_an_answer_that_begin_differently_are_left_to_vllm(local):
    text = GrammarText(branches=[Branch(kind=CALLS, start='<[1]> "x"'), Branch(kind=ANSWER, start='"{}"')])
    assert grammars.whole_reply(local.vocabulary, text)


def test_every_end_token_can_end_a_grammar(fake, local):
    vocabulary = Vocabulary(local.tokens.definition, [END, 5], local.vocabulary.size)
    fake.prompt, fake.script = PROMPT, [*vocabulary.encode("hello"), 5]
    grammar = grammars.whole_reply(vocabulary, answer_text("/[a-z]*/"))
    body = {"prompt": PROMPT, "max_tokens": 9, "seed": 0, "temperature": 0, "logit_bias": None, "stop_token_ids": [5]}
    choices = fake.choices(body | {"structured_outputs": {"grammar": grammar}})
    assert [token for choice in choices for token in choice["token_ids"]] == fake.script


@pytest.mark.parametrize("status", [400, 500])
def test_a_grammar_that_vllm_cannot_compile_is_still_held(sidecar, fake, status):
    fake.refuses = lambda body: "dish" in body["structured_outputs"]["grammar"] and (status, "too big")
    assert re.fullmatch(ORDER, sidecar.generate(GRAMMAR).text)


def test_an_early_end_is_not_passed_on(sidecar, fake):
    """When its llguidance runs into a limit, vLLM allows only the end token, and reports `stop`."""
    ending = {"choices": [{"token_ids": [END], "finish_reason": "stop"}]}
    fake.before_token = lambda count: ending if count == 4 else None
    assert re.fullmatch(ORDER, sidecar.generate(GRAMMAR).text)


def test_a_vllm_that_ignores_grammars_gives_an_error_and_no_token(sidecar, fake):
    fake.ignores_grammars = True
    assert sidecar.failure("start: /[12]/") == (StatusCode.INTERNAL, "vLLM did not keep to the grammar")


def test_resumed_tokens_are_penalised(sidecar, fake):
    sampling = wire.Sampling(frequency_penalty=0.5, presence_penalty=0.25, logit_bias={600: 4})
    sidecar.generate(generated_tokens=[600, 700, 600], max_tokens=4, sampling=sampling)
    assert fake.requests[0]["logit_bias"] == {"600": 2.75, "700": -0.75}


@pytest.mark.parametrize("text", [None, "start: /[12]+/"])
def test_a_token_that_comes_again_after_resuming_has_one_presence_penalty(sidecar, fake, text):
    [one], [two] = map(sidecar.vocabulary.encode, "12")
    logits = np.full(sidecar.vocabulary.size, -np.inf, np.float32)
    logits[[one, two]] = 3, 0
    fake.logits = lambda _: logits.copy()
    sampling = wire.Sampling(presence_penalty=2)
    assert sidecar.generate(text, max_tokens=5, sampling=sampling).text == "11111"
    assert sidecar.generate(text, generated_tokens=[one], max_tokens=5, sampling=sampling).text == "11111"


def test_a_watched_reply_takes_one_request_if_the_model_behaves(sidecar, fake):
    prefer(fake, sidecar, "25 bolts")
    fake.script.append(END)
    reply = sidecar.generate("start: /[0-9]{1,3} [a-z]{5}/", watch=True)
    assert (reply.text, reply.watched, len(fake.requests)) == ("25 bolts", True, 1)
    assert not reply.refusals


@pytest.mark.parametrize("rest", ["[;!]", ";;", ""], ids=["chosen", "forced", "the end"])
def test_a_watched_reply_says_where_the_model_wanted_more(sidecar, fake, rest):
    prefer(fake, sidecar, "2507")
    reply = sidecar.generate(f"start: /[0-9]{{3}}{rest}/", watch=True)
    assert re.fullmatch(f"250{rest}", reply.text)
    assert [reply.refusals[3].token] == sidecar.vocabulary.encode("7")
    assert (min(reply.refusals), reply.refusals[3].probability) == (3, pytest.approx(1))


@pytest.mark.parametrize("rest", ["[;!]", ";;", ""], ids=["chosen", "forced", "the end"])
def test_a_reply_with_logprobs_is_watched_and_keeps_those_of_the_mask(sidecar, fake, rest):
    prefer(fake, sidecar, "2507")
    text = f"start: /[0-9]{{3}}{rest}/"
    plain, watched = (sidecar.generate(text, watch=watch, top_logprobs=2) for watch in (False, True))
    assert (watched.watched, watched.text) == (True, plain.text)
    assert watched.refusals == sidecar.generate(text, watch=True).refusals
    assert [watched.refusals[3].token] == sidecar.vocabulary.encode("7")
    assert len(watched.logprobs) == len(watched.tokens)
    assert watched.logprobs[: len(plain.tokens)] == plain.logprobs
