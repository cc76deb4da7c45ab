"""Builds the FSM index of a regular constraint."""

import numpy as np

from mortise_compiler.fsm.automaton import TooLargeError, build_automaton
from mortise_compiler.fsm.masks import MaskTable
from mortise_compiler.fsm.reduction import lookalikes, merge_columns
from mortise_compiler.fsm.trie import TokenTrie
from mortise_compiler.lowering import Triggered
from mortise_grammar.index import Tables
from mortise_grammar.regular.expressions import Expr

__all__ = ["TokenTrie", "TooLargeError", "build_tables"]


def build_tables(regular: Expr | Triggered, trie: TokenTrie) -> Tables:
    automaton = build_automaton(regular)
    accepting = automaton.accepting
    live = automaton.transitions != 0
    forced = np.where((live.sum(axis=1) == 1) & ~accepting, live.argmax(axis=1) + 1, 0)
    transitions, columns = merge_columns(automaton.transitions)

    groups, examples, equivalent = lookalikes(transitions, accepting, trie.depth)
    masks = MaskTable(trie.spellings.mask_words)
    for batch in trie.masks(transitions, columns, accepting, automaton.controls, examples):
        masks.add(batch)
    if equivalent:
        # One state of each group then does for all of it.
        transitions = groups[transitions[examples]].astype(np.uint16)
        forced, groups = forced[examples], groups[examples]

    starts, words, bits = masks.sparse()
    return Tables(
        controls=np.array(automaton.controls, np.uint32),
        columns=columns.astype(np.uint32),
        transitions=transitions,
        forced=forced.astype(np.uint32),
        masks=masks.numbers()[groups],
        dense=masks.dense(),
        starts=starts,
        words=words,
        bits=bits,
    )
