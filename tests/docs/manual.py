"""The manual's pages, and the blocks, code spans and links in them. A new page is found by itself."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
SHELLS = ("sh", "bash")

_NOT_RUN = re.compile(r"<!-- not run: (.+?) -->")
_OPERATORS = {"|", "||", "&&", ";", "&"}


@dataclass(frozen=True)
class Command:
    """One line of a shell block, with its continuations."""

    text: str
    # The words of each program in it, without the variables that are set before them.
    programs: list[list[str]]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    # From ```yaml title="name.yaml": the name under which the page's commands find it.
    file_name: str | None
    # From <!-- not run: the reason --> on the line above.
    excuse: str | None

    def commands(self):
        found, text = [], ""
        for line in self.text.splitlines(keepends=True) if self.language in SHELLS else ():
            text += line
            words = _words(text)
            if words is not None and not line.rstrip().endswith(("\\", "|", "&&")):
                found += [Command(text, _programs(words))] if words else []
                text = ""
        assert not text, f"{self.place}: a command does not end"
        return found


class Page:
    def __init__(self, path, root=ROOT):
        self.path = path
        self.name = str(path.relative_to(root))
        self._tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))
        self._inline = [child for token in self._tokens for child in token.children or ()]

    @cached_property
    def blocks(self):
        blocks = []
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type in ("fence", "code_block"):
                # An indented block is a command.
                language, _, rest = token.info.partition(" ") if token.type == "fence" else ("sh", "", "")
                title = re.search(r'title="(.+?)"', rest)
                excuse = before and before.type == "html_block" and _NOT_RUN.search(before.content)
                place = f"{self.name}:{token.map[0] + 1}"
                blocks.append(Block(place, language, token.content, title and title[1], excuse[1] if excuse else None))
        return blocks

    @property
    def spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        targets = [token.attrs.get("href") or token.attrs.get("src") for token in self._inline]
        html = [token.content for token in (*self._tokens, *self._inline) if token.type.startswith("html")]
        return [*filter(None, targets), *re.findall(r'(?:href|src|srcset)="(.+?)"', "".join(html))]

    @cached_property
    def anchors(self):
        """As GitHub makes them."""
        anchors = []
        for before, token in zip(self._tokens, self._tokens[1:], strict=False):
            if before.type == "heading_open":
                slug = re.sub(r"[^\w -]", "", "".join(child.content for child in token.children).lower())
                anchors.append(slug.replace(" ", "-"))
        repeats = ((anchor, anchors[:place].count(anchor)) for place, anchor in enumerate(anchors))
        return {f"{anchor}-{count}" if count else anchor for anchor, count in repeats}


def _words(text):
    lexer = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # a quotation goes on in the next line
        return None


def _programs(words):
    programs = [[]]
    for word in words:
        if word in _OPERATORS or word == "(":
            programs.append([])
        elif programs[-1] or not re.match(r"[A-Z_0-9]+=", word):
            programs[-1].append(word)
    return [[program[0].removeprefix(".venv/bin/"), *program[1:]] for program in programs if program]


PAGES = {path: Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
README = PAGES[ROOT / "README.md"]
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
