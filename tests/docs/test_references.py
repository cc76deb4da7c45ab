"""Whatever the manual names exists: pages, headings, files, flags, variables and make targets."""

import re
from urllib.parse import unquote

import click
import pytest

from mortise_cli.main import COMMANDS, mortise
from tests.docs.manual import PAGES, README, ROOT, SHELLS
from tests.docs.test_blocks import check_make

FOLDERS = (
    "bench",
    "charts",
    "cli",
    "docs",
    "e2e",
    "examples",
    "libs",
    "operator",
    "proto",
    "scripts",
    "services",
    "tests",
)
PATH = re.compile(rf"(?<![\w/.:-])(?:{'|'.join(FOLDERS)})/[\w./*-]*")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
# A flag that is named alone is ours, unless it is one of these, or the benchmarks or scripts have it.
HELM_FLAGS = {"--set", "--skip-crds", "--reuse-values", "--reset-then-reuse-values", "--rollback-on-failure"}
VLLM_FLAGS = {
    "--config-format",
    "--kv-cache-memory-bytes",
    "--load-format",
    "--max-num-batched-tokens",
    "--scheduling-policy",
    "--pipeline-parallel-size",
    "--quantization",
    "--tensor-parallel-size",
    "--uds",
}

pytestmark = pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def options():
    commands = {name: mortise.get_command(click.Context(mortise), name) for name in COMMANDS}
    return {name: command.get_params(click.Context(command)) for name, command in commands.items()}


@pytest.fixture(scope="module")
def other_code():
    """It has the flags of the benchmarks and scripts, and the variables that are not a flag's."""
    folders = [ROOT / name for name in ("bench", "charts", "e2e", "libs", "operator", "scripts", "services")]
    files = (path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".sh", ".yaml", ""))
    return "".join(path.read_text(errors="replace") for path in files if path.is_file())


def flags_of(parameters):
    return {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}


def test_links_and_anchors_resolve(page):
    broken = []
    for link in (unquote(link) for link in page.links if "://" not in link):
        name, _, anchor = link.partition("#")
        target = (page.path.parent / name).resolve() if name else page.path
        if not target.exists() or (anchor and anchor not in PAGES[target].anchors):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_it(page):
    assert page is README or page.name in {link.partition("#")[0] for link in README.links}


def test_files_exist(page):
    texts = [*page.spans, *(block.text for block in page.blocks if block.language in SHELLS)]
    assert not [path for text in texts for path in PATH.findall(text) if not any(ROOT.glob(path.rstrip("./")))]


def test_flags_variables_and_targets_exist(page, options, other_code):
    everything = [parameter for parameters in options.values() for parameter in parameters]
    variables = " ".join(str(parameter.envvar) for parameter in everything)
    unknown = []
    for span in page.spans:
        first, second, *_ = *span.split(), "", ""
        if first == "mortise" and second in options:
            unknown += set(FLAG.findall(span)) - flags_of(options[second])
        elif first.startswith("--"):
            others = set(FLAG.findall(span)) - flags_of(everything) - HELM_FLAGS - VLLM_FLAGS
            unknown += [flag for flag in others if flag not in other_code]
        elif first == "make" and second:
            check_make([first, second])
    for name in re.findall(r"MORTISE_\w+", page.path.read_text(encoding="utf-8")):
        unknown += [] if re.search(rf"\b{name}\b", variables) or name in other_code else [name]
    assert not unknown
