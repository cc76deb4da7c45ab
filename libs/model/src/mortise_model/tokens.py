"""Reads what a model's files say about text: the tokenizer, the chat template, the special tokens and sampling."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError
from tokenizers import Tokenizer

from mortise_common.api.sampling import SamplingDefaults
from mortise_common.errors import MortiseError, UnsupportedModelError
from mortise_grammar.spellings import mask_of
from mortise_grammar.vocabulary import TokenSet, Vocabulary
from mortise_model.files import ModelFiles, one_line
from mortise_model.ranked_tokenizers import from_tiktoken
from mortise_model.tekken import TEKKEN, TEKKEN_SPECIAL_TOKENS, from_tekken, template_for
from mortise_model.templates import read_chat_templates

logger = logging.getLogger(__name__)

# Where a multimodal model's config.json keeps its language model's.
_NESTED_CONFIGS = ("text_config", "llm_config", "language_config", "thinker_config")


@dataclass(frozen=True)
class Tokens:
    # The text of tokenizer.json, or of one that is made from another kind of file.
    definition: str
    # How many logits the model has.
    size: int
    token_set: TokenSet
    chat_template: str
    tool_use_template: str
    special_tokens: dict[str, str]
    sampling_defaults: dict[str, float]

    @classmethod
    def read(cls, files: ModelFiles, vocab_size: int | None = None) -> Self:
        """Reads a model's files. Without a `vocab_size`, it takes that of config.json, or else the tokenizer's."""
        name = _tokenizer_file(files)
        template, tool_use = read_chat_templates(files)
        # It is large, so it is read only if it has to give the tokenizer or the template.
        tekken = files.read_json(TEKKEN) if name == TEKKEN or not template else {}
        definition, ids = _read_tokenizer(files, name, tekken)
        generation, config = files.read_json("generation_config.json"), files.read_json("config.json")
        text_config = _text_config(config)
        size = vocab_size or _listed_size(text_config) or max(ids.values(), default=0) + 1

        special_tokens = dict(TEKKEN_SPECIAL_TOKENS) if name == TEKKEN else {}
        for settings in ("special_tokens_map.json", "tokenizer_config.json"):
            special_tokens |= _special_tokens(files.read_json(settings))
        ends = {ids.get(special_tokens.get("eos_token", ""))}
        for listed in (each.get("eos_token_id") for each in (generation, config, text_config)):
            ends.update(listed if isinstance(listed, list) else [listed])
        defined = {token for token in ids.values() if token < size}
        if not (end_tokens := frozenset(defined & ends)):
            raise UnsupportedModelError(f"the model {files.source} names no end token")
        token_set = TokenSet(mask_of(list(defined), size), end_tokens)
        template = template or template_for(tekken)
        return cls(definition, size, token_set, template, tool_use, special_tokens, _sampling_defaults(generation))


def read_tokens(files: ModelFiles, vocab_size: int | None = None) -> tuple[Tokens, Vocabulary]:
    """Returns a model's tokens, and refuses a tokenizer that grammars cannot use."""
    tokens = Tokens.read(files, vocab_size)
    vocabulary = Vocabulary(tokens.definition, sorted(tokens.token_set.ends), tokens.size)
    try:
        _ = vocabulary.spellings  # it reads the tokenizer only when first used
    except Exception as error:
        raise UnsupportedModelError(f"cannot use the tokenizer of {files.source}: {one_line(error)}") from None
    return tokens, vocabulary


def _tokenizer_file(files: ModelFiles) -> str:
    for name in ("tokenizer.json", TEKKEN, "tiktoken.model", *files.ending_in(".tiktoken")):
        if files.has(name):
            return name
    message = f"the model {files.source} has no tokenizer.json, {TEKKEN} or tiktoken file"
    if others := [*files.ending_in(".model"), *files.ending_in("vocab.json")]:
        message += f", only {others[0]}: load it with transformers' AutoTokenizer, and save_pretrained writes the first"
    raise UnsupportedModelError(message)


def _read_tokenizer(files: ModelFiles, name: str, tekken: dict[str, Any]) -> tuple[str, dict[str, int]]:
    """Returns the tokenizer as the text of a tokenizer.json, and the id of each of its tokens."""
    try:
        if name == "tokenizer.json":
            definition = files.read_text(name)
        else:
            definition = from_tekken(tekken) if name == TEKKEN else from_tiktoken(files, name)
        return definition, Tokenizer.from_str(definition).get_vocab()
    except MortiseError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise UnsupportedModelError(f"cannot read {name} of {files.source}: {cause}") from None


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the config of the language model, with what it leaves to the config around it."""
    nested = next((config[name] for name in _NESTED_CONFIGS if isinstance(config.get(name), dict)), None)
    return config | _text_config(nested) if nested else config


def _listed_size(config: dict[str, Any]) -> int | None:
    size = config.get("vocab_size") or config.get("padded_vocab_size")
    return size if isinstance(size, int) and size > 0 else None


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    texts = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _sampling_defaults(generation: dict[str, Any]) -> dict[str, float]:
    """Takes each setting that is valid. As in vLLM, `do_sample` is not read."""
    defaults: dict[str, float] = {}
    for name in SamplingDefaults.model_fields:
        value = generation.get(name)
        try:
            checked = SamplingDefaults.model_validate({name: 0 if (name, value) == ("top_k", -1) else value})
        except ValidationError:
            logger.warning("Ignoring %s in generation_config.json, as %r is not valid.", name, value)
        else:
            defaults |= checked.model_dump(exclude_none=True)
    return defaults
