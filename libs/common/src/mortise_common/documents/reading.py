"""Decodes a file, and parses it as JSON or as YAML."""

import json
import re
from pathlib import Path, PurePath

from mortise_common.documents.document import Document, FileError
from mortise_common.documents.json_text import parse_json

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_YAML_SUFFIXES = {".yaml", ".yml"}
_JSON_START = re.compile(r'[\s\[]*\{\s*["}]|\s*\[[\s\[]*["\]]')


def only_document(documents: list[Document], source: str) -> Document:
    """Returns the document of a file that must hold exactly one."""
    if not documents:
        raise FileError(source, None, "it is empty")
    if len(documents) > 1:
        raise documents[1].error("a second document starts here, but the file must have one")
    return documents[0]


def read_documents(path: Path) -> list[Document]:
    """Reads every document in a file: YAML's, between `---`, or JSON values one after another."""
    return parse_documents(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise FileError(str(path), None, f"cannot be read: {error.strerror}") from None


def decode(data: bytes, source: str) -> str:
    """Returns the text without its byte-order mark, and with `\\n` for every line end."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise FileError(source, line, f"not {error.encoding.upper()} text: save it as UTF-8") from None
    return re.sub(r"\r+\n|\r", "\n", text)


def parse_documents(text: str, source: str) -> list[Document]:
    """Parses JSON or YAML. Broken JSON is not tried as YAML, which would read `{"a": tru}` and say nothing."""
    if text.lstrip().startswith("```"):
        raise FileError(source, text.count("\n", 0, text.index("`")) + 1, "remove the Markdown code fence around it")
    suffix = PurePath(source).suffix.lower()
    try:
        if suffix in _JSON_SUFFIXES or _JSON_START.match(text):
            try:
                return list(parse_json(text, source))
            except FileError:
                if suffix not in _YAML_SUFFIXES:
                    raise
        from mortise_common.documents.yaml_text import parse_yaml  # a command that reads JSON starts sooner without it

        return list(parse_yaml(text, source))
    except RecursionError:
        raise FileError(source, None, "it is nested too deeply") from None
