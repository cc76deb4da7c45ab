"""What the last release's manual and chart told people to write still works."""

import re

import pytest
import yaml

from mortise_cli.embedded import manifests
from mortise_operator.api.crd import definition
from tests.docs import manual, test_blocks
from tests.support.last_release import released_tree


@pytest.fixture(scope="module")
def tree():
    return released_tree()


def test_its_commands_manifests_values_and_keys_files_are_accepted(tree, tmp_path, monkeypatch):
    pages = {path: manual.Page(path, tree) for path in [*tree.glob("*.md"), *tree.glob("docs/*.md")]}
    monkeypatch.setattr(test_blocks, "PAGES", pages)
    blocks = [block for page in pages.values() for block in page.blocks if block.language in ("yaml", "sh")]

    for block in blocks:
        test_blocks.BLOCK_RULES[block.language](block, tmp_path)

    assert len(blocks) > 40


def test_its_example_manifests_and_a_copy_of_its_values_are_accepted(tree):
    assert all(manifests.read(path) for path in tree.glob("examples/kubernetes/*.yaml"))
    test_blocks.check_values(yaml.safe_load((tree / "charts/mortise/values.yaml").read_text()))


def test_its_crd_has_lost_no_field_and_no_value(tree):
    def leaves(schema, path=""):
        yield from (f"{path}={value}" for value in schema.get("enum", [""]))
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from leaves(field, f"{path}.{name}")

    old = yaml.safe_load((tree / "charts/mortise/crds/modeldeployments.yaml").read_text())
    before, now = (set(leaves(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])) for crd in (old, definition()))

    assert before - now == set()


def test_its_metrics_are_all_still_listed(tree):
    before, now = (
        set(re.findall(r"^\| `(mortise_\w+)`", (root / "docs/operations.md").read_text(), re.MULTILINE))
        for root in (tree, manual.ROOT)
    )

    assert before
    assert before <= now
