"""Writes a `tokenizer.json` for byte strings that are listed in the order in which they merge.

That is the form of tiktoken's files and of Mistral's `tekken.json`. The libraries that read them cannot write a
`tokenizer.json`, and transformers, which can, is not in the sidecar's image.
"""

import ast
import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mortise_grammar.vocabulary import SHIFTED_BYTES
from mortise_model.files import ModelFiles

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_PLAIN_MATCH = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


class AddedToken(NamedTuple):
    id: int
    content: str
    special: bool


def from_tiktoken(files: ModelFiles, name: str) -> str:
    """Converts a tiktoken file. Its added tokens are in `tokenizer_config.json`, and its pattern is in Python."""
    settings = files.read_json("tokenizer_config.json")
    ids = {piece_of(piece): int(rank) for piece, rank in map(str.split, files.read_text(name).strip().splitlines())}
    listed = settings.get("added_tokens_decoder") or {}
    added = [AddedToken(int(token), each["content"], each.get("special", True)) for token, each in listed.items()]
    return write_tokenizer(ids, added, _pattern_in_source(files, settings))


def _pattern_in_source(files: ModelFiles, settings: Mapping[str, Any]) -> str:
    """Finds the value of `pat_str` in the tokenizer's own module, which is parsed and never run."""
    classes = settings.get("auto_map", {}).get("AutoTokenizer") or ()
    modules = [f"{name.rpartition('.')[0]}.py" for name in classes if name and "/" not in name]
    for node in (node for module in modules for node in ast.walk(ast.parse(files.read_text(module)))):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).lower().endswith("pat_str"):
            match node.value:
                case ast.Constant(str(pattern)):
                    return pattern
                case ast.Call(ast.Attribute(ast.Constant(str(separator)), "join"), [ast.List() as parts]):
                    return separator.join(ast.literal_eval(parts))
    raise ValueError("it needs the pattern that splits text, and no module in auto_map sets pat_str to a string")


def piece_of(encoded: str) -> str:
    """Turns a token's bytes, in base64, into its name in a byte-level vocabulary."""
    return base64.b64decode(encoded, validate=True).decode("latin-1").translate(SHIFTED_BYTES)


def write_tokenizer(ids: Mapping[str, int], added: Sequence[AddedToken], pattern: str, start: str = "") -> str:
    """Returns the text of the `tokenizer.json`. `pattern` splits a text, and the token `start` goes before one."""
    # Any two tokens merge if they make a third, and the one that is made decides how early.
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(ids, key=ids.__getitem__)
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    # An added token keeps its id only if the vocabulary has it too.
    vocabulary = {**ids, **{token.content: token.id for token in added}}
    # To tiktoken `}+` is possessive, but to the regex engine of `tokenizers` it repeats the group.
    regex = pattern.replace("{1,3}+", "{1,3}")
    split = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    definition = {
        "version": "1.0",
        "added_tokens": [token._asdict() | _PLAIN_MATCH for token in added],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]},
        "post_processor": _starting_with(start, vocabulary[start]) if start else None,
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": merges},
    }
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":"))


def _starting_with(text: str, token: int) -> dict[str, Any]:
    single = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]}},
    }
