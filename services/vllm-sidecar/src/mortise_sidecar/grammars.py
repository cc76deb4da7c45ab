"""Writes grammars as vLLM's guidance backend needs them."""

import numpy as np

from mortise_grammar.cfg import ANSWER, CALLS, CfgCursor, answer_text
from mortise_grammar.spellings import Mask
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText


def whole_reply(vocabulary: Vocabulary, text: GrammarText) -> str | None:
    """Returns the grammar of a whole reply, or None if a call and an answer begin alike: vLLM could lose one."""
    starts = {branch.kind: branch.start for branch in text.branches}
    if starts.keys() >= {CALLS, ANSWER}:
        calls, answer = (CfgCursor(vocabulary, answer_text(starts[kind], text.rules)) for kind in (CALLS, ANSWER))
        if (calls.mask() & answer.mask()).any():
            return None
    # vLLM lets a grammar end only with the tokenizer's end token, and GLM-4 or Llama 3 end a turn with another.
    ends = ",".join(map(str, vocabulary.end_tokens))
    return f"start: ({' | '.join(starts.values())}) <[{ends}]>?\n{text.rules}"


def next_token(mask: Mask) -> str:
    """Returns a grammar for one token of the mask, and then any tokens.

    vLLM's `allowed_token_ids` would hold for every step, and takes too few ids.
    """
    bits = np.unpackbits(mask.view(np.uint8), bitorder="little").astype(np.int8)
    edges = np.flatnonzero(np.diff(bits, prepend=0, append=0)).tolist()
    ranges = ",".join(f"{first}-{end - 1}" for first, end in zip(edges[::2], edges[1::2], strict=True))
    return f"start: <[{ranges}]> <[*]>*"
