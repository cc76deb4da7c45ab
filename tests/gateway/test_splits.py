"""Versions that share an alias."""

from collections import Counter
from dataclasses import replace

import pytest

from mortise_gateway.core.request import Conversation
from tests.gateway.access.test_models import catalog_of, tried
from tests.gateway.messages import text_message

CONVERSATIONS = 4000


def versions(**weights):
    return {name: {"aliases": ["prod"], "weight": weight} for name, weight in weights.items()}


def opening(number, system="Be brief."):
    return Conversation((text_message("system", system), text_message("user", f"Question {number}")))


def draws(catalog, **canaries):
    for name, percent in canaries.items():
        catalog.backends[name].deployment = replace(catalog.backends[name].deployment, canary_percent=percent)
    return [tried(catalog, "prod", prompt=opening(number))[0] for number in range(CONVERSATIONS)]


@pytest.mark.parametrize(
    ("weights", "canaries", "shares"),
    [
        ({"old": 9, "new": 1}, {}, {"old": 0.9, "new": 0.1}),
        ({"a": 1, "b": 1, "c": 2, "none": 0}, {}, {"a": 0.25, "b": 0.25, "c": 0.5}),
        ({"old": 0, "new": 0}, {}, {"old": 1}),
        ({"old": 1, "new": None}, {}, {"old": 1}),
        ({"old": None, "new": 1}, {}, {"old": 1}),
        ({"a": 3, "b": 1, "new": 1}, {"new": 60}, {"a": 0.3, "b": 0.1, "new": 0.6}),
        ({"old": 9, "new": 1}, {"new": 0}, {"old": 1}),
        ({"old": 9, "promoted": 1, "new": 1}, {"promoted": 100, "new": 20}, {"promoted": 0.8, "new": 0.2}),
    ],
)
async def test_each_version_gets_its_share(weights, canaries, shares):
    counts = Counter(draws(await catalog_of(versions(**weights)), **canaries))

    assert {name: count / CONVERSATIONS for name, count in counts.items()} == pytest.approx(shares, abs=0.025)


async def test_a_conversation_stays_on_its_version_whatever_its_system_prompt_says():
    catalog = await catalog_of(versions(old=1, new=1))

    for number in range(50):
        later = (
            *opening(number, "It is noon.").messages,
            text_message("assistant", "No."),
            text_message("user", "Why?"),
        )
        assert tried(catalog, "prod", prompt=Conversation(later)) == tried(catalog, "prod", prompt=opening(number))


async def test_a_growing_canary_loses_no_conversation():
    catalog = await catalog_of(versions(old=9, new=1))

    moves = set(zip(draws(catalog, new=10), draws(catalog, new=30), strict=True))

    assert moves == {("old", "old"), ("old", "new"), ("new", "new")}


async def test_a_version_with_no_worker_is_woken_and_gets_nothing_unless_none_has_one():
    catalog = await catalog_of(versions(old=1, new=1))
    catalog.backends["new"].ready = False

    assert set(draws(catalog)) == {"old"}
    assert catalog.backends["new"].woken
    catalog.backends["old"].ready = False
    assert set(draws(catalog)) == {"old", "new"}


async def test_what_is_not_split_goes_to_the_largest_share():
    assert (await catalog_of(versions(old=1, new=2))).resolve("prod").deployment.name == "new"
