"""Under a choice the model answers freely first, and the reply is the option that it meant."""

import pytest

from mortise_gateway.backends.workers.choice_drafts import option_in
from tests.gateway.served.scripted import CUT
from tests.gateway.served.test_promise import both_ways
from tests.support.contract import choices_of

MAIL = ["spam", "not spam"]


@pytest.mark.parametrize(
    ("draft", "options", "expected"),
    [
        ("Yes.", ["yes", "no"], "yes"),
        ("**No**, it cannot.", ["yes", "no"], "no"),
        ('The label is "not spam".', MAIL, "not spam"),
        ("It is classified as: Spam", MAIL, "spam"),
        ("The capital of France is Paris.", ["Rome", "Paris"], "Paris"),
        ("It is unclear whether it is spam.", ["spam", "ham"], None),
        ("I don't think it is spam.", ["spam", "ham"], None),
        ("You ask if this is spam?", ["spam", "ham"], None),
        ("A", ["a", "A"], "A"),
        ("Rating: 5", ["1", "5"], "5"),
        ("Rating: 5.5", ["1", "5"], None),
        ("Rating: -1", ["1", "5"], None),
        ("No doubt about it.", ["yes", "no"], None),
        ("Yes and no.", ["yes", "no"], None),
        ('It isn\'t "spam".', ["spam", "ham"], None),
        ("Das ist kein Spam.", ["spam", "ham"], None),
        ("Spam is unwanted mail.", ["spam", "ham"], None),
        ("A good question.", ["A", "B"], None),
        ("", ["a", "b"], None),
    ],
)
def test_only_a_plain_answer_is_read(draft, options, expected):
    assert option_in(draft, options, whole=True) == expected


def test_a_draft_that_was_cut_may_have_had_more_to_say():
    assert option_in('The labels are "spam"', ["spam", "ham"], whole=False) is None
    assert option_in("Yes, because the", ["yes", "no"], whole=False) == "yes"


@both_ways
def test_the_option_that_the_model_names_is_the_reply(gateway, script, stream):
    script.write('The label is "Not spam".', "")
    [choice] = choices_of(gateway.chat(guided_choice=MAIL, stream=stream))
    assert (choice.content, choice.finish) == ("not spam", "stop")
    draft, held = script.requests
    assert (draft.HasField("grammar"), held.HasField("grammar")) == (False, True)


def test_a_model_that_names_none_is_asked_for_one(gateway, script):
    script.write(["It looks like a <|im_start|>letter from a", CUT], "not spam")
    assert choices_of(gateway.chat(guided_choice=MAIL))[0].content == "not spam"
    assert "letter from a<|im_end|>\n<|im_start|>user\nAnswer with exactly one of these" in script.prompt


def test_logprobs_are_the_models_own(gateway, script):
    script.write("Spam.", "spam")
    tokens = gateway.chat(guided_choice=MAIL, logprobs=True).json()["choices"][0]["logprobs"]["content"]
    assert {token["logprob"] for token in tokens} == {-0.5}


@pytest.mark.parametrize("fields", [{"mortise": {"draft_choice": False}}, {"logit_bias": {"5": 1}}])
def test_there_is_no_draft_against_the_clients_wish_or_bias(gateway, script, fields):
    script.write("spam")
    assert choices_of(gateway.chat(guided_choice=MAIL, **fields))[0].content == "spam"
