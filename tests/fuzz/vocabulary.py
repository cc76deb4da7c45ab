from functools import cache

from mortise_grammar.vocabulary import Vocabulary
from tests.support.tokenizers import byte_tokenizer

MERGES = ["ab", '",', '":', '"}', "]}", "00", "aa", '{"', "1.", '\\"']


@cache
def small_vocabulary():
    """The bytes, some tokens that span the parts of a grammar, and an end token. A mask takes microseconds."""
    tokenizer = byte_tokenizer(["<|end|>"], MERGES)
    return Vocabulary(tokenizer.to_str(), [tokenizer.token_to_id("<|end|>")], tokenizer.get_vocab_size())
