"""The examples, against the server and the model that `make serve` starts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import README
from tests.docs.running import run_page
from tests.support.last_release import released_tree

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.timeout(900)  # the first has to download the model


@pytest.fixture(scope="module")
def server(readme_server):
    return readme_server


@pytest.fixture(params=["today's", "the last release's"])
def run(server, request):
    def output_of(name):
        path = EXAMPLES / name
        if (
            request.param != "today's"
            and (path := released_tree() / "examples" / name).read_text() == (EXAMPLES / name).read_text()
        ):
            pytest.skip("it has not changed")
        environment = os.environ | {"OPENAI_BASE_URL": server.base_url}
        done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output_of


def test_the_readme(server, tmp_path):
    tool_call, *_ = run_page(README, server, tmp_path)
    assert "Boston" in json.loads(tool_call)["location"]


def test_weather(run):
    output = run("weather.py")
    [arguments] = re.findall(r"^Call: get_current_weather (.*)", output, re.MULTILINE)
    assert "Boston" in json.loads(arguments)["location"]
    assert re.search(r"^Answer: [^{<\[]*\b(72|22)\b", output, re.MULTILINE)
    assert re.search(r"^Joke, with 0 calls: \w", output, re.MULTILINE)


def test_langchain_agent(run):
    assert re.fullmatch(r"(?s)Call: get_stock\('chisels?'\)\nAnswer: .*\b42\b.*", run("langchain_agent.py"))


def test_extraction(run):
    assert re.match(r"Order\(product='.*hisel.*', quantity=12, delivery=datetime\.date\(2027, ", run("extraction.py"))


def test_regex_choice_and_grammar(run):
    address, language, query = run("regex_choice_grammar.py").splitlines()
    assert (address, language) == ("127.0.0.1", "JavaScript")
    assert re.fullmatch(r"SELECT name(, \w+)? FROM users WHERE age > 30;", query)
