import numpy as np
import pytest
import torch

from mortise_grammar import cfg
from mortise_grammar.matchers import GrammarError, create_matcher
from mortise_model.reply import Token
from mortise_worker.engine.request import Request
from mortise_worker.runners.cuda import device, masks
from mortise_worker.runners.cuda.masks import MaskTable
from mortise_worker.runners.cuda.rows import Row
from tests.grammar.support import allowed, byte_level
from tests.grammar.texts import text_of
from tests.worker.cuda.support import Pattern, make_sequence, pack

VOCABULARY_SIZE = 49152
EVERYTHING = pack(np.ones(VOCABULARY_SIZE, bool))


@pytest.fixture(scope="module")
def patterns():
    return [Pattern(byte_level(), text) for text in ["([a-z ]{3}=[0-9];)+", "([xy][pq])+", "([0-4][5-9])+"]]


@pytest.fixture
def crossed(monkeypatch):
    """The size in bytes of each copy to the device."""
    sizes, copy_to = [], device.copy_to
    for module in (device, masks):
        monkeypatch.setattr(
            module, "copy_to", lambda target, array: sizes.append(array.nbytes) or copy_to(target, array)
        )
    return sizes


def table_with(rows):
    table = MaskTable(VOCABULARY_SIZE, 8, torch.device("cpu"), size=rows * EVERYTHING.nbytes)
    table.bits.fill_(0x55555555)
    return table


def follow(pattern, tier):
    return make_sequence(Request([1], 100), EVERYTHING, pattern.matcher(tier))


def step(table, sequences):
    rows = table.bits[table.select([*map(Row, sequences)])].numpy().view(np.uint32)
    for row, sequence in zip(rows, sequences, strict=True):
        assert np.array_equal(row, sequence.matcher.mask() if sequence.matcher else EVERYTHING)
        sequence.accept(Token(int(allowed(sequence.matcher)[-1]) if sequence.matcher else 5))


def rows_of(pattern):
    return len(pattern.index.tables.dense) + len(pattern.index.tables.starts) - 1


def test_both_tiers_and_free_replies_get_their_own_masks(patterns):
    assert len(patterns[0].index.tables.dense)
    assert len(patterns[0].index.tables.words)
    sequences = [follow(pattern, tier) for pattern in patterns for tier in ("fsm", "cfg")]
    sequences += [make_sequence(Request([1], 100), EVERYTHING) for _ in range(2)]
    table = table_with(64)
    for _ in range(8):
        step(table, sequences)


def test_an_index_is_uploaded_once_and_then_only_row_numbers_cross(patterns, crossed):
    table = table_with(64)
    step(table, [follow(patterns[0], "fsm")])
    crossed.clear()
    sequences = [follow(patterns[0], "fsm") for _ in range(3)]
    for _ in range(4):
        step(table, sequences)
    assert crossed == [3 * 8] * 4


def test_a_full_table_drops_the_stalest_index_and_never_one_in_use(patterns, crossed):
    _, first, second = patterns
    table = table_with(max(rows_of(first), rows_of(second)))
    step(table, [follow(first, "fsm")])
    crossed.clear()
    step(table, [follow(second, "fsm"), follow(first, "fsm")])
    assert crossed == [EVERYTHING.nbytes, 2 * 8]
    step(table, [follow(second, "fsm")])
    crossed.clear()
    step(table, [follow(second, "fsm")])
    assert crossed == [8]
    step(table, [follow(first, "fsm")])


@pytest.fixture
def filled(monkeypatch):
    """How many masks each parallel call has filled."""
    counts, fill = [], cfg.fill_next_token_bitmask_par
    monkeypatch.setattr(cfg, "fill_next_token_bitmask_par", lambda *given: counts.append(len(given[1])) or fill(*given))
    return counts


def test_grammar_text_is_masked_in_one_call_and_as_its_index_is(filled, monkeypatch):
    # Neither is whole within the test, as asking whether a whole one has finished works out its mask.
    patterns = [Pattern(byte_level(), text) for text in ["([xy][pq]){50}", "([0-4][5-9]){50}"]]
    monkeypatch.setattr(cfg, "SECONDS_PER_MASK", 60)
    texts, indexed = ([follow(pattern, tier) for pattern in patterns] for tier in ("cfg", "fsm"))
    table = table_with(0)
    for _ in range(4):
        for sequence in (*texts, *indexed):
            sequence.accept(Token(int(allowed(sequence.matcher)[-1])))
        rows = table.bits[table.select([*map(Row, texts)])].numpy().view(np.uint32)
        assert np.array_equal(rows, [sequence.matcher.mask() for sequence in indexed])
    assert filled == [2] * 4


def test_an_ambiguous_grammar_is_timed_by_itself_and_fails_alone(patterns, monkeypatch):
    monkeypatch.setattr(cfg, "SECONDS_PER_MASK", 0.002)
    monkeypatch.setattr(cfg, "ALLOWANCE_SECONDS", 0.1)
    ambiguous = create_matcher(byte_level(), text_of('start: tree "."\ntree: tree tree | "a" | "b"'))
    sequences, table = [make_sequence(Request([1], 5000), EVERYTHING, ambiguous)], table_with(0)
    sequences += [make_sequence(Request([1], 5000), EVERYTHING, patterns[1].matcher("cfg")) for _ in range(2)]
    while not any(sequence.done for sequence in sequences):
        for sequence in sequences:
            sequence.accept(Token(int(allowed(sequence.matcher)[-1])))
        table.select([*map(Row, sequences)])
    assert [type(sequence.error) for sequence in sequences] == [GrammarError, type(None), type(None)]
