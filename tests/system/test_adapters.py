"""`mortise serve --adapter`, on a real model, against peft."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.adapters import greedy_text, save_adapter
from tests.support.contract import choices_of
from tests.support.processes import MODEL
from tests.support.server import Server, json_schema, serving
from tests.worker.support import save_tiny_model

PROMPT, TOKENS = "The capital of France is", 12
FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


def test_each_name_gets_what_peft_writes(tmp_path):
    peer = save_adapter(MODEL, tmp_path, spread=0.1)
    expected = {"tuned": greedy_text(peer, MODEL, PROMPT, TOKENS)}
    with peer.disable_adapter():
        expected["smol"] = greedy_text(peer, MODEL, PROMPT, TOKENS)

    with (
        serving(MODEL, "--name", "smol", "--adapter", f"tuned={tmp_path}", "--dtype", "float32") as server,
        ThreadPoolExecutor() as pool,
    ):

        def complete(name):
            return server.openai.completions.create(model=name, prompt=PROMPT, max_tokens=TOKENS, temperature=0)

        assert {reply.model: reply.choices[0].text for reply in pool.map(complete, expected)} == expected
        assert expected["tuned"] != expected["smol"]
        assert [card.id for card in server.openai.models.list()] == ["smol", "tuned"]
        constrained = server.chat(model="tuned", response_format=json_schema(FLAG), temperature=0)
        assert json.loads(choices_of(constrained)[0].content).keys() == {"on"}


def test_an_adapter_that_cannot_be_loaded_stops_the_start(tmp_path):
    with Server(save_tiny_model(tmp_path), "--adapter", f"tuned={tmp_path}/missing") as server:
        assert server.popen.wait(240) == 1
        assert "mortise: cannot load the adapter tuned" in server.output
