from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from mortise_grammar.vocabulary import Vocabulary

MERGES = ["ab", '",', '":', '"}', "]}", "00", "aa", '{"', "1.", '\\"']


@cache
def small_vocabulary():
    """The bytes, some tokens that span the parts of a grammar, and an end token. A mask takes microseconds."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *MERGES]
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, list(map(tuple, MERGES))))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    return Vocabulary(tokenizer.to_str(), [len(tokens)], len(tokens) + 1)
