"""Reads vLLM's `structural_tag`: a reply of texts and tags, with JSON that fits a schema between the tags."""

from typing import Any

from mortise_gateway.core.request import Answer
from mortise_gateway.dialects.strays import unknown_field
from mortise_gateway.dialects.wire import from_json_string, refusal, schema_at
from mortise_grammar.constraint import Json, Node, Repeat, Text, Until, either, sequence

# A list of tags stands in the grammar twice, so each level can double it.
_MOST_DEPTH, _MOST_PARTS, _MOST_TRIGGERS, _LONGEST_MARK = 4, 512, 16, 256
_FIELDS = {
    "const_string": ("value",),
    "json_schema": ("json_schema",),
    "any_text": ("excludes",),
    "sequence": ("elements",),
    "or": ("elements",),
    "tag": ("begin", "content", "end"),
    "triggered_tags": ("triggers", "tags", "at_least_one", "stop_after_first"),
    "tags_with_separator": ("tags", "separator", "at_least_one", "stop_after_first"),
}

# The texts that end the tag which a part is the last of. None where more follows that part.
Ends = list[str] | None


def structural_answer(value: object, origin: str) -> Answer:
    """Takes `{"format": …}`, or the older `{"structures": …, "triggers": …}`, as an object or as JSON in a string."""
    try:
        value = from_json_string(value)
    except ValueError as error:
        raise refusal(origin, str(error)) from None
    reader = _Reader()
    if isinstance(value, dict) and value.get("structures") is not None:
        return Answer(reader.older(_object(value, origin, ("structures", "triggers")), origin), origin, tagged=True)
    root = _object(value, origin, ("format",)).get("format")
    return Answer(reader.part(root, f"{origin}.format", [], 0), origin, tagged=True)


class _Reader:
    def __init__(self) -> None:
        self._parts = 0

    def older(self, fields: dict[str, Any], origin: str) -> Node:
        tags = []
        for place, each in _items(fields, "structures", origin, _MOST_PARTS):
            structure = _object(each, place, ("begin", "schema", "end"))
            content = _json(structure.get("schema"), f"{place}.schema")
            end = Text(_mark(structure.get("end"), f"{place}.end"))
            tags.append((_mark(structure.get("begin"), f"{place}.begin"), sequence(content, end)))
        return _triggered(fields, origin, tags, [])

    def part(self, value: object, origin: str, ends: Ends, depth: int) -> Node:
        kind = value.get("type") if isinstance(value, dict) else None
        if not isinstance(kind, str) or kind not in _FIELDS:
            raise refusal(f"{origin}.type", f"must be one of {', '.join(_FIELDS)}")
        self._parts += 1
        if depth > _MOST_DEPTH or self._parts > _MOST_PARTS:
            raise refusal(origin, f"is past the limits of {_MOST_DEPTH} levels and {_MOST_PARTS} parts")
        fields = _object(value, origin, _FIELDS[kind])
        if kind == "const_string":
            if not isinstance(text := fields.get("value"), str):
                raise refusal(f"{origin}.value", "must be a string")
            return Text(text)
        if kind == "json_schema":
            return _json(fields.get("json_schema"), f"{origin}.json_schema")
        if kind in ("sequence", "or"):
            *earlier, last = _items(fields, "elements", origin, _MOST_PARTS)
            parts = [self.part(each, place, ends if kind == "or" else None, depth + 1) for place, each in earlier]
            return (either if kind == "or" else sequence)(*parts, self.part(last[1], last[0], ends, depth + 1))
        if kind == "tag":
            begin, rest = self._tag(fields, origin, depth)
            return sequence(Text(begin), rest)
        if ends is None and kind != "tags_with_separator":
            raise refusal(origin, "has free text, so it must be the last part of a tag or of the reply")
        if kind == "any_text":
            if fields.get("excludes"):
                raise refusal(f"{origin}.excludes", "is not supported")
            return Until(ends or [])
        listed = _items(fields, "tags", origin, _MOST_PARTS)
        tags = [self._tag(_object(each, place, _FIELDS["tag"]), place, depth) for place, each in listed]
        if kind == "triggered_tags":
            return _triggered(fields, origin, tags, ends or [])
        return _separated(fields, origin, tags)

    def _tag(self, fields: dict[str, Any], origin: str, depth: int) -> tuple[str, Node]:
        """Returns the text that begins the tag, and all the rest of it."""
        end = _mark(fields.get("end"), f"{origin}.end")
        content = self.part(fields.get("content"), f"{origin}.content", [end] if end else None, depth + 1)
        return _mark(fields.get("begin"), f"{origin}.begin"), sequence(content, Text(end))


def _triggered(fields: dict[str, Any], origin: str, tags: list[tuple[str, Node]], ends: list[str]) -> Node:
    """Returns free text in which each trigger must go on to be one of the tags."""
    triggers = [_mark(each, place) for place, each in _items(fields, "triggers", origin, _MOST_TRIGGERS)]
    if not all(triggers):
        raise refusal(f"{origin}.triggers", "must not hold an empty string")
    if lost := [begin for begin, _ in tags if not begin.startswith(tuple(triggers))]:
        raise refusal(f"{origin}.triggers", f"has none that the tag {lost[0]!r} begins with")
    free = Until([*triggers, *ends])
    first = _any_tag(tags)
    later = either(*(sequence(free, Text(begin), rest) for begin, rest in tags))
    if _flag(fields, "stop_after_first", origin):
        return first if _flag(fields, "at_least_one", origin) else either(later, free)
    return sequence(*([first] if _flag(fields, "at_least_one", origin) else []), Repeat(later), free)


def _separated(fields: dict[str, Any], origin: str, tags: list[tuple[str, Node]]) -> Node:
    some, separator = _any_tag(tags), _mark(fields.get("separator"), f"{origin}.separator")
    if not _flag(fields, "stop_after_first", origin):
        some = sequence(some, Repeat(_any_tag([(separator + begin, rest) for begin, rest in tags])))
    return some if _flag(fields, "at_least_one", origin) else either(some, Text(""))


def _any_tag(tags: list[tuple[str, Node]]) -> Node:
    return either(*(sequence(Text(begin), rest) for begin, rest in tags))


def _object(value: object, origin: str, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise refusal(origin, "must be an object")
    for name, given in value.items():
        # xgrammar's classes write out their defaults.
        if name not in ("type", *names) and given not in (None, []) and (name, given) != ("style", "json"):
            raise refusal(f"{origin}.{name[:64]}", unknown_field(name, names))
    return value


def _items(fields: dict[str, Any], name: str, origin: str, most: int) -> list[tuple[str, object]]:
    if not isinstance(items := fields.get(name), list) or not 1 <= len(items) <= most:
        raise refusal(f"{origin}.{name}", f"must be an array of 1 to {most} items")
    return [(f"{origin}.{name}[{index}]", item) for index, item in enumerate(items)]


def _mark(value: object, origin: str) -> str:
    if not isinstance(value, str) or len(value) > _LONGEST_MARK:
        raise refusal(origin, f"must be a string of up to {_LONGEST_MARK} characters")
    return value


def _flag(fields: dict[str, Any], name: str, origin: str) -> bool:
    if not isinstance(value := fields.get(name), bool | None):
        raise refusal(f"{origin}.{name}", "must be true or false")
    return bool(value)


def _json(value: object, origin: str) -> Json:
    return Json(schema_at(value, origin), origin)
