"""Runs a page's examples against a live gateway, in the order that a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import ROOT

CLIENT_COMMANDS = ("ask", "check", "schema")

# What the manual calls the gateway: on this machine, and behind the example ingress.
_GATEWAY = re.compile(r"http://(127\.0\.0\.1:8000|localhost:8000|llm\.example)")
_SMALL_TOOLS = ("curl", "jq", "echo", "printf", "cat", "head", "grep", "export")


def is_runnable(program):
    return program[0] in _SMALL_TOOLS or (program[0] == "mortise" and program[1] in CLIENT_COMMANDS)


def runnable_text(block):
    """What is left out of a shell block has a rule in `test_blocks.py`."""
    if block.excuse or block.file_name:
        return ""
    if block.language == "python":
        return block.text
    return "".join(command.text for command in block.commands() if all(map(is_runnable, command.programs)))


def run_page(page, server, folder):
    """Returns each block's output."""
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CURL_HOME": str(folder),
        "OPENAI_BASE_URL": server.base_url,
        "OPENAI_API_KEY": "unused",
    }
    outputs = []
    for block in page.blocks:
        if block.file_name:
            (folder / block.file_name).write_text(block.text, encoding="utf-8")
        if text := runnable_text(block):
            assert "://" not in _GATEWAY.sub("", text), f"{block.place} names another server: mark it `not run`"
            if re.search(r"\bjq\b", text) and not shutil.which("jq"):
                pytest.skip(f"{block.place} needs jq")
            program = [sys.executable, "-c"] if block.language == "python" else ["bash", "-euo", "pipefail", "-c"]
            command = [*program, _GATEWAY.sub(server.url, text)]
            done = subprocess.run(command, cwd=folder, env=variables, input="", capture_output=True, text=True)
            assert done.returncode == 0, f"{block.place}:\n{done.stdout}{done.stderr}"
            outputs.append(done.stdout)
    return outputs
