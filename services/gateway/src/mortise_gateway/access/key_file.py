"""Reads the file of API keys. An error gives a line and a field, and never what was written there."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from mortise_common.api.manifest import Manifest
from mortise_common.documents import Document, FileError, likely, parse_documents, read_text
from mortise_common.documents.fields import validated

log = logging.getLogger(__name__)

KeyFiles = dict[Path, str]

# What a mounted Secret may hold: the list, or a single key and nothing else.
_LIST, _BARE_KEY = "keys.yaml", "api-key"
# The chart's list, for keys that are in a Secret of the user's own. An entry's key is the file key-NAME beside it.
_SETTINGS, _OWN_FILE = "named-keys.yaml", "key-"
_SHAPE = "it must have a list under `keys:`, with `key:` in each entry"
_UNREADABLE = "not valid YAML. Check the indentation, give each field once, and put a key with punctuation in quotes"


def _sendable(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("must be ASCII letters, digits and punctuation, without spaces")
    return key


def _printable(name: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", name):
        raise ValueError("must have no control characters")
    return name


def _in_digits(value: object) -> object:
    """Refuses a number with separators, since 1.000 is one to some people and a thousand to others."""
    if value is not None and not re.fullmatch(r"-?[0-9_]+", str(value).strip()):
        raise ValueError("must be a number in digits alone, such as 10000")
    return value


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Rate = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_in_digits)]


class KeyEntry(Manifest):
    name: Annotated[_Text, StringConstraints(max_length=128), AfterValidator(_printable)] | None = None
    key: Annotated[_Text, AfterValidator(_sendable), Field(repr=False)]
    models: list[_Text] | None = None
    requests_per_minute: _Rate | None = None
    tokens_per_minute: _Rate | None = None
    tokens_per_day: _Rate | None = None
    priority: Annotated[int, Field(ge=-100, le=100), BeforeValidator(_in_digits)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _models_are_meant(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("models", []) is None:
            raise ValueError("models is empty: write [] for no model, or leave it out for all of them")
        return fields


_FIELDS = [field.alias or name for name, field in KeyEntry.model_fields.items()]


class _KeyList(Manifest):
    keys: list[KeyEntry] = Field(default=[])


def read_files(path: Path) -> KeyFiles:
    if not os.path.isdir(path):  # noqa: PTH112 - Path's own raises where it may not look, and reading says that better
        return {path: read_text(path)}
    if not (present := [path / name for name in (_BARE_KEY, _LIST, _SETTINGS) if (path / name).exists()]):
        raise FileError(str(path), None, f"the folder has neither {_LIST} nor {_BARE_KEY}")
    if path / _SETTINGS in present:
        present += sorted(path.glob(f"{_OWN_FILE}*"))
    return {file: read_text(file) for file in present}


def entries_of(files: KeyFiles) -> list[KeyEntry]:
    entries = []
    for file, text in files.items():
        if file.name == _BARE_KEY:
            entries.append(KeyEntry(name="default", key=_bare(file, text)))
        elif file.name == _SETTINGS:
            entries += _joined(file, files)
        elif not (file.name.startswith(_OWN_FILE) and file.with_name(_SETTINGS) in files):
            entries += _listed(file, text)
    return entries


def _joined(settings: Path, files: KeyFiles) -> Iterator[KeyEntry]:
    """Gives each name's settings its key. A name with no key is left out, so that to delete a key revokes it."""
    for name, fields in _parse(settings, files[settings]).value.items():
        if (file := settings.with_name(_OWN_FILE + name)) in files:
            yield KeyEntry.model_validate(fields | {"name": name, "key": _bare(file, files[file])})
        else:
            log.warning("The key %s is not in force, as there is no %s.", name, file)


def _bare(file: Path, text: str) -> str:
    try:
        return _sendable(text.strip())
    except ValueError:
        raise FileError(str(file), None, "it must hold one key, in ASCII and without spaces") from None


def _listed(file: Path, text: str) -> list[KeyEntry]:
    document = _parse(file, text)
    _check_fields(document)
    entries = validated(document, _KeyList).keys
    by_key: dict[str, int] = {}
    by_name: dict[str, KeyEntry] = {}
    for index, entry in enumerate(entries):
        if (first := by_key.setdefault(entry.key, index)) != index:
            raise document.error(f"keys.{index} has the same key as keys.{first}", "keys", index, "key")
        if entry.name == entry.key:
            raise document.error(f"keys.{index}: the name is logged, so it must not be the key", "keys", index, "name")
        if entry.name and _shared_settings(by_name.setdefault(entry.name, entry)) != _shared_settings(entry):
            problem = f"keys.{index} shares its name, and so its counts, with a key that has other limits"
            raise document.error(problem, "keys", index, "name")
    return entries


def _shared_settings(entry: KeyEntry) -> tuple[int | None, ...]:
    """Returns the rates and the priority, on which the keys of one name must agree."""
    return entry.requests_per_minute, entry.tokens_per_minute, entry.tokens_per_day, entry.priority or 0


def _parse(file: Path, text: str) -> Document:
    try:
        documents = parse_documents(text, str(file))
    except FileError as error:
        # The parser's own words quote what it stumbles on, which may be a key.
        raise FileError(str(file), error.line, _UNREADABLE) from None
    if not documents:
        raise FileError(str(file), None, "it is empty. To refuse every request, write `keys: []`")
    if len(documents) > 1:
        raise documents[1].error("a second document starts here, but the file must have one")
    return documents[0]


def _check_fields(document: Document) -> None:
    """Refuses unknown fields without naming them as the shared check would: in `sk-123: alice` the name is a key."""
    value = document.value
    if not isinstance(value, dict) or "keys" not in value or not isinstance(value["keys"], list | None):
        raise document.error(_SHAPE)
    if others := [name for name in value if name != "keys"]:
        raise document.error("there is a field beside `keys`", others[0])
    for index, entry in enumerate(value["keys"] or []):
        for name in entry if isinstance(entry, dict) else ():
            if name not in _FIELDS:
                advice = f"did you mean {meant}?" if (meant := likely(name, _FIELDS)) else f"use {', '.join(_FIELDS)}"
                raise document.error(f"keys.{index} has an unknown field ({advice})", "keys", index, name)
