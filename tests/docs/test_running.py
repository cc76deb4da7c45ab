"""The manual's examples, on the real 135M. The README's need its larger model, and run in `tests/system`."""

import json

import pytest

from tests.cli.client.support import Command
from tests.docs.manual import PAGES, README
from tests.docs.running import run_page, runnable_text
from tests.support.processes import MODEL
from tests.support.server import serving

WITH_EXAMPLES = [page for page in PAGES.values() if page is not README and any(map(runnable_text, page.blocks))]


@pytest.fixture(scope="module")
def server():
    with serving(MODEL, "--name", "smol", "--kv-cache-size", "256Mi") as running:
        yield running


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_a_page_s_examples_run(page, server, tmp_path):
    assert any(run_page(page, server, tmp_path)) or all(block.language != "sh" for block in page.blocks)


def test_a_schema_from_an_example_holds_the_real_model_s_answer(server, tmp_path):
    mortise = Command(tmp_path, OPENAI_BASE_URL=server.url)
    schema = mortise("schema", stdin=b"city: Oslo\nno: true").out
    outcome = mortise("ask", "Which city is the capital of France?", "-t", "0", "--schema", "-", stdin=schema.encode())
    assert {key: type(value) for key, value in json.loads(outcome.out).items()} == {"city": str, "no": bool}
