"""Tenants share the batch, however much one of them has asked for."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mortise_common.fairness import salt_for
from mortise_worker.engine.request import Sampling
from tests.worker.support import END, Rig, random_tokens

ENDLESS = Sampling(logit_bias={END: -100})


def flood(rig, count, prompt_tokens=1, max_tokens=200, salt="heavy"):
    prompts = (random_tokens(prompt_tokens, seed) for seed in range(count))
    return [rig.submit(prompt, max_tokens, sampling=ENDLESS, cache_salt=salt) for prompt in prompts]


def step(rig, count):
    for _ in range(count):
        rig.engine.step()


def test_a_newcomer_gets_its_half_of_a_full_batch_at_once(tiny):
    rig = Rig(tiny, max_batch_size=4)
    flood(rig, 32)
    step(rig, 2)
    light = flood(rig, 8, salt="light")
    step(rig, 1)
    assert len(light[0].ids) == 1
    step(rig, 20)
    assert sorted(each.request.cache_salt for each in rig.scheduler.running) == ["heavy"] * 2 + ["light"] * 2
    assert rig.scheduler.preemptions == 2


def test_keys_with_one_name_take_one_share(tiny):
    rig = Rig(tiny, max_batch_size=4)
    for secret in "abc":
        flood(rig, 4, salt=salt_for("heavy", secret))
    flood(rig, 4, salt="light")
    step(rig, 20)
    assert [each.request.cache_salt for each in rig.scheduler.running].count("light") == 2


def test_a_newcomer_gets_pages_that_another_tenant_holds(tiny):
    rig = Rig(tiny, pages=24)
    flood(rig, 16, prompt_tokens=50, max_tokens=14)
    step(rig, 2)
    (light,) = flood(rig, 1, prompt_tokens=100, salt="light")
    step(rig, 2)
    assert light.ids


def test_tenants_take_turns_at_a_single_place(tiny):
    rig = Rig(tiny, max_batch_size=1)
    heavy, light = flood(rig, 8, max_tokens=2), flood(rig, 2, max_tokens=2, salt="light")
    step(rig, 8)
    assert [len(reply.ids) for reply in light] == [2, 2]
    assert [len(reply.ids) for reply in heavy] == [2, 2, 0, 0, 0, 0, 0, 0]


def test_one_tenant_is_served_in_order_and_never_made_to_give_way(tiny):
    rig = Rig(tiny, max_batch_size=2)
    replies = flood(rig, 6, max_tokens=3)
    step(rig, 6)
    assert [len(reply.ids) for reply in replies] == [3, 3, 3, 3, 0, 0]
    assert rig.scheduler.preemptions == 0


@settings(max_examples=12)
@given(
    requests=st.lists(
        st.tuples(st.sampled_from("aaabc"), st.integers(1, 50), st.integers(1, 20), st.integers(0, 2)),
        min_size=5,
        max_size=10,
    ),
    pages=st.integers(5, 12),
    places=st.integers(1, 5),
    max_batch_tokens=st.integers(5, 64),
)
def test_giving_way_changes_no_reply_and_loses_no_page(tiny, requests, pages, places, max_batch_tokens):
    rig, asked = Rig(tiny, pages, places, max_batch_tokens), []
    for seed, (salt, length, max_tokens, pause) in enumerate(requests):
        prompt, sampling = random_tokens(length, seed % 2), Sampling(temperature=1, seed=seed)
        asked.append((rig.submit(prompt, max_tokens, sampling=sampling, cache_salt=salt), prompt, max_tokens, sampling))
        step(rig, pause)
    rig.drain()
    assert all(sum(len(chunk.tokens) for chunk in each) <= max_batch_tokens for each in rig.steps)
    for reply, prompt, max_tokens, sampling in asked:
        assert reply.ids == Rig(tiny).generate(prompt, max_tokens, sampling=sampling).ids


def test_a_higher_priority_takes_the_whole_batch_and_the_lower_goes_on_afterwards(tiny):
    rig = Rig(tiny, max_batch_size=4)
    alone = [rig.submit(random_tokens(1, seed), 30, sampling=ENDLESS) for seed in range(4)]
    rig.drain()
    batch = [
        rig.submit(random_tokens(1, seed), 30, sampling=ENDLESS, cache_salt="batch", priority=-1) for seed in range(4)
    ]
    step(rig, 2)

    flood(rig, 6, max_tokens=10, salt="chat")
    step(rig, 5)

    assert {each.request.cache_salt for each in rig.scheduler.running} == {"chat"}
    rig.drain()
    assert [reply.ids for reply in batch] == [reply.ids for reply in alone]


def test_a_long_prompt_of_lower_priority_does_not_delay_a_first_token(tiny):
    rig = Rig(tiny, max_batch_tokens=32)
    batch = rig.submit(random_tokens(200, 0), 2, cache_salt="batch", priority=-1)
    step(rig, 2)

    (chat,) = flood(rig, 1, prompt_tokens=20, max_tokens=2, salt="chat")
    step(rig, 1)

    assert len(chat.ids) == 1
    step(rig, 6)
    assert batch.ids, "what it had computed was lost"
