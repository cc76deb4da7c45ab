"""Has a coding agent edit a file through a gateway, and prints the outcome as JSON.

    unshare --net --map-root-user python -m tests.agents.isolated AGENT FOLDER

It runs only in a network namespace that has nothing but loopback, so the agent can reach no other server.
"""

import fcntl
import json
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.gateway.served.scripted import Script, ScriptedWorker
from tests.support.processes import MORTISE, grpc_service
from tests.support.server import serving

PROGRAMS = Path(__file__).parent / "node_modules/.bin"
KEY = "a-dummy-key"
TASK = "Change hello to goodbye in greeting.txt."
CONTEXT_LENGTH = 65_536
_SET_FLAGS, _UP = 0x8914, 1

CODEX_CONFIG = """
model = "coder"
model_provider = "mortise"
model_context_window = {context}
check_for_update_on_startup = false

[model_providers.mortise]
name = "Mortise"
base_url = "{url}"
env_key = "OPENAI_API_KEY"

[analytics]
enabled = false

[feedback]
enabled = false
"""


def codex(home, work, url):
    """Returns the command, its variables, and the calls that the model makes."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url, context=CONTEXT_LENGTH))
    # Its own sandbox would need another namespace inside this one.
    command = [PROGRAMS / "codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", TASK]
    calls = [
        ("exec_command", {"cmd": "cat greeting.txt"}),
        ("exec_command", {"cmd": "sed -i s/hello/goodbye/ greeting.txt"}),
    ]
    return command, {}, calls


def opencode(home, work, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "{env:OPENAI_API_KEY}"},
        "models": {"coder": {"limit": {"context": CONTEXT_LENGTH, "output": 8192}}},
    }
    config = {"provider": {"mortise": provider}, "model": "mortise/coder", "autoupdate": False, "share": "disabled"}
    (work / "opencode.json").write_text(json.dumps(config))
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    file = {"filePath": str(work / "greeting.txt")}
    calls = [("read", file), ("edit", file | {"oldString": "hello", "newString": "goodbye"})]
    return [PROGRAMS / "opencode", "run", TASK], {f"OPENCODE_DISABLE_{name}": "1" for name in switches}, calls


class Coder(ScriptedWorker):
    """Makes its calls in turn, and says a few words to an agent's side requests, such as for a title."""

    calls = ()

    def next_reply(self, request):
        prompt = self._script.text(request.prompt_tokens)
        results = prompt.partition(TASK)[2].count("<tool_response>")
        if not request.HasField("grammar") or results == len(self.calls):
            return ["It says goodbye now."]
        name, arguments = self.calls[results]
        return [f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"]


def keep_to_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is not a network namespace of its own"
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def main(agent, folder):
    keep_to_loopback()
    home, work, script = Path(folder, "home"), Path(folder, "work"), Script()
    home.mkdir()
    work.mkdir()
    (work / "greeting.txt").write_text("hello, world\n")
    with grpc_service("compiler") as compiler, Coder(script, context_length=CONTEXT_LENGTH) as worker:
        flags = ("--compiler-address", compiler.address, "--tool-format", "hermes", "--api-key", KEY)
        with serving("--worker", f"coder={worker.address}", *flags, command=(*MORTISE, "gateway")) as gateway:
            command, variables, worker.calls = {"codex": codex, "opencode": opencode}[agent](
                home, work, gateway.base_url
            )
            path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
            variables |= {"HOME": str(home), "PATH": path, "OPENAI_API_KEY": KEY}
            done = subprocess.run(
                command, cwd=work, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
            )
            metrics = gateway.http.get("/metrics", headers={"x-api-key": KEY}).text.splitlines()
    outcome = {
        "status": done.returncode,
        "said": done.stdout,
        "log": done.stderr,
        "requests": [line for line in metrics if line.startswith("mortise_requests_total") and float(line.split()[-1])],
        "prompts": [script.text(request.prompt_tokens) for request in script.requests if request.HasField("grammar")],
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
