"""Mortise installs outside the checkout and serves a request. `make test-install` runs this, as it takes minutes."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.contract import choices_of
from tests.support.processes import MODEL
from tests.support.server import function, serving

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(1200)


def wheel(folder):
    """By way of the source distribution, so that both are known to be whole."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return f"{next(folder.glob('*.whl'))}[all]"


def git_url(_):
    return f"mortise-serve[all] @ git+file://localhost{ROOT}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_serves(source, tmp_path):
    environment = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    # This environment's version, as a newer one may be a download of gigabytes.
    torch = os.environ.get("TORCH", "").split() or [f"torch=={version('torch').partition('+')[0]}"]
    pip = [environment / "bin" / "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *torch, source(tmp_path)], check=True, cwd=tmp_path)

    with serving(MODEL, command=(environment / "bin" / "mortise", "serve"), cwd=tmp_path) as server:
        tools = [function("switch", on={"type": "boolean"})]
        [choice] = choices_of(server.chat(tools=tools, tool_choice="switch", temperature=0))
        assert [json.loads(call.arguments) for call in choice.calls] in ([{"on": True}], [{"on": False}])
        assert "native runner" in server.output
