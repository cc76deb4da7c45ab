import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mortise_grammar.index import START
from mortise_grammar.matchers import GrammarError
from mortise_grammar.spellings import Spellings
from mortise_worker.engine import speculation
from mortise_worker.engine.habits import Habits
from mortise_worker.engine.prompt_lookup import PromptLookup
from mortise_worker.engine.request import Sampling
from mortise_worker.engine.speculation import Drafter
from tests.worker.cuda.support import Pattern, submit
from tests.worker.support import END, Rig, random_tokens

TIERS = pytest.mark.parametrize("tier", ["fsm", "cfg"])


def drafter(tokens, matcher=None, habits=None):
    return Drafter(tokens, matcher, habits or Habits(), watched=False)


def drafted(vocabulary, draft):
    return [vocabulary.spellings.join(run).decode() for run in draft]


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([1], []),
        ([1, 2, 3], []),
        ([1, 2, 3, 4, 5, 6, 1], [2, 3, 4, 5, 6]),  # ends where the chance of all of it has become small
        ([1, 2, 7, 2, 8, 1, 2], [7, 2, 8, 1, 2, 7, 2]),  # the longest match, and round the loop again
        ([1, 7, 1, 8, 9, 5, 6, 1], [8, 9, 5, 6, 1]),  # the latest one
        ([256, 0, 5, 1], []),  # its bytes are found, but across two tokens
    ],
)
def test_the_draft_of_a_free_reply(tokens, expected):
    assert drafter(tokens).draft(8, 8) == [[token] for token in expected]


@pytest.mark.parametrize(
    ("prompt", "written", "expected"),
    [
        ([b" Rotter", b"dam"], [b"Rot"], [b"ter"]),
        ([b" Rotter", b"dam"], [b"Rot", b"ter"], [b"dam"]),
        ([" Łó".encode(), "dź".encode()], ["Ł".encode()], ["ó".encode()]),
        ([b" car", b"Rotter"], [b"Rot"], []),  # not at a word's start
        ([b"Rot", b"dam", b" Rotter"], [b"Rot"], [b"dam"]),  # the same tokens come before the same text
    ],
)
def test_a_word_is_found_though_the_reply_cuts_it_into_other_tokens(prompt, written, expected):
    pieces = sorted({*prompt, *written, *expected, b'"'})
    lookup = PromptLookup([pieces.index(piece) for piece in (*prompt, b'"', *written)], Spellings(pieces, []))
    assert [pieces[match.token] for match in lookup.matches()][:1] == expected


def favouring(tokens, **fields):
    """A reply of few different tokens, so that guesses are often right."""
    return Sampling(logit_bias={END: -100} | dict.fromkeys(tokens, 30), **fields)


def test_right_guesses_save_steps_and_their_pages_are_cached(tiny):
    rig = Rig(tiny, draft_tokens=8)
    reply = rig.generate([7, 7, 7], 62, sampling=favouring([7]))
    assert reply.ids == [7] * 62
    assert len(rig.steps) <= 12
    assert rig.generate([7] * 65, 1).last.cached_tokens == 64


def test_a_full_step_has_no_unsure_drafts(tiny):
    rig = Rig(tiny, draft_tokens=4)
    for _ in range(4):
        rig.submit([7, 7], 10, sampling=favouring([7]))
    rig.drain()
    assert {chunk.outputs for step in rig.steps for chunk in step} == {1}


@settings(max_examples=25)
@given(
    grammars=st.lists(st.sampled_from([None, "start: /([ab]{2},)+/", "start: /[ab]{9}x/"]), min_size=1, max_size=3),
    temperature=st.sampled_from([0, 1, 3]),
    max_tokens=st.integers(1, 40),
    pages=st.integers(4, 9),
    close=st.booleans(),
)
def test_drafts_change_no_token_and_no_logprob(tiny, grammars, temperature, max_tokens, pages, close):
    letters = [tiny.vocabulary.token_bytes.index(letter) for letter in (b"a", b"b")]

    def replies(draft_tokens):
        rig = Rig(tiny, pages=pages, draft_tokens=draft_tokens)
        started = []
        for seed, grammar in enumerate(grammars):
            sampling = favouring(letters, temperature=temperature, seed=seed, frequency_penalty=0.1)
            prompt = random_tokens(11, seed) + letters * 2
            started.append(rig.submit(prompt, max_tokens, grammar, close, sampling=sampling, top_logprobs=2))
        rig.drain()
        # Reads the pages that the drafts wrote.
        next_turn = rig.generate([*started[-1].sequence.tokens, 1], 3, top_logprobs=2)
        return [(reply.tokens, reply.last.finish, reply.last.error) for reply in [*started, next_turn]]

    assert replies(draft_tokens=8) == replies(draft_tokens=0)


@TIERS
def test_a_guess_comes_from_the_latest_match_that_the_grammar_allows(tiny, tier):
    vocabulary = tiny.vocabulary
    draft = drafter(vocabulary.encode("xaxqx"), Pattern(vocabulary, "[ab]").matcher(tier)).draft(1, 1)
    assert drafted(vocabulary, draft) == ["a"]


@TIERS
def test_a_guess_goes_on_through_forced_text_and_leaves_the_reply_where_it_was(tiny, tier):
    vocabulary = tiny.vocabulary
    matcher = Pattern(vocabulary, "[,;]key=[ab][ab]").matcher(tier)
    before = matcher.mask().copy()
    assert drafted(vocabulary, drafter(vocabulary.encode("x;y=a x"), matcher).draft(8, 8)) == [";key=", "a"]
    assert np.array_equal(matcher.mask(), before)
    matcher.advance(vocabulary.encode(","))


@TIERS
def test_spaces_are_not_guessed_over_and_over(tiny, tier):
    vocabulary = tiny.vocabulary
    draft = drafter(vocabulary.encode("   y,"), Pattern(vocabulary, " {0,20}x").matcher(tier)).draft(50, 0)
    assert drafted(vocabulary, draft) == [" "]


@TIERS
def test_the_value_of_an_example_is_not_guessed(tiny, tier):
    vocabulary = tiny.vocabulary
    draft = drafter(vocabulary.encode("age:7 "), Pattern(vocabulary, "age:[0-9]").matcher(tier)).draft(8, 8)
    assert drafted(vocabulary, draft) == ["age:"]


def test_what_the_model_usually_chooses_is_drafted_for_that_index_and_salt_alone(tiny):
    first, second = (Pattern(tiny.vocabulary, "[ab]-[ab]-[ab]-[ab]") for _ in range(2))
    rig = Rig(tiny, draft_tokens=8)

    def steps(pattern, letter, salt=""):
        rig.steps.clear()
        sampling = favouring(tiny.vocabulary.encode(letter))
        reply = submit(rig.engine, [1], 20, pattern.matcher("fsm"), sampling=sampling, cache_salt=salt)
        rig.drain()
        assert rig.text(reply) == "-".join(letter * 4)
        return len(rig.steps)

    unknown = steps(first, "a")
    assert steps(first, "a") == 1 < unknown
    assert steps(second, "a") == steps(first, "a", "another key") == unknown
    changing = [steps(first, "b") for _ in range(6)]
    assert changing[0] == 4 > changing[-1]


def test_free_text_makes_no_habit(tiny):
    index, habits = Pattern(tiny.vocabulary, "[ab].*").index, Habits()
    (letter,) = tiny.vocabulary.encode("a")
    states = START, index.after(START, letter)
    for state in states * 2:
        habits.note(index, state, letter)
    assert [bool(habits.usual(state)) for state in states] == [True, False]


def test_a_slow_draft_is_paid_for_with_steps_that_have_none(monkeypatch):
    clock = iter([0, 1, 1])
    monkeypatch.setattr(speculation, "thread_time", lambda: next(clock, 1))
    slow = drafter([7, 7, 7, 7])
    assert slow.draft(2, 2) == [[7]]
    drafts = [slow.draft(2, 2) for _ in range(400)]
    assert not any(drafts[:300])
    assert drafts[-1] == [[7], [7]]


def test_a_limit_that_only_a_draft_meets_does_not_end_the_reply(tiny, monkeypatch):
    def fail(*_):
        raise GrammarError("too slow")

    matcher = Pattern(tiny.vocabulary, "key=[ab]").matcher("cfg")
    ahead = matcher.fork()
    monkeypatch.setattr(ahead, "advance", fail)
    monkeypatch.setattr(matcher, "fork", lambda: ahead)
    assert drafted(tiny.vocabulary, drafter([1], matcher).draft(8, 8)) == ["key="]


@pytest.mark.parametrize("watch", [False, True])
@TIERS
def test_a_full_batch_drafts_layout_and_changes_no_reply(tiny, tier, watch):
    pattern = Pattern(tiny.vocabulary, '"one": ?[ab], ?"two": ?[ab], ?"three": ?[ab], ?"four": ?[ab]')

    def run(draft_tokens):
        rig, prompt = Rig(tiny, draft_tokens=draft_tokens), tiny.vocabulary.encode("x y")
        sampling = {"sampling": favouring(tiny.vocabulary.encode(" ")), "watch": watch, "top_logprobs": 2}
        replies = [submit(rig.engine, [seed, *prompt], 80, pattern.matcher(tier), **sampling) for seed in range(4)]
        rig.drain()
        rows = sum(chunk.outputs for step in rig.steps for chunk in step)
        return [reply.tokens for reply in replies], len(rig.steps), rows

    (drafted, steps, rows), (plain, plain_steps, plain_rows) = run(draft_tokens=2), run(draft_tokens=0)
    assert drafted == plain
    assert steps <= 0.7 * plain_steps
    assert rows == plain_rows  # what is forced after a guess needs no logits
