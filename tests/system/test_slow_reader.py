"""With the real worker: a client that reads nothing stalls neither its own choices nor another's."""

import json
import re

from tests.support.contract import choices_of
from tests.support.server import CHAT, connect, post

ENDLESS = {"logit_bias": {2: -100}, "seed": 1}


def test_the_batch_goes_on_while_a_client_reads_nothing(server):
    body = {"messages": [{"role": "user", "content": "Go on."}], "n": 8, "max_tokens": 48, "top_logprobs": 20}
    with connect(server, buffer_bytes=4096) as client:
        reply = post(client, CHAT, body | ENDLESS | {"stream": True})
        # It shares their steps and needs more of them, so it cannot end before they have.
        assert choices_of(server.chat(max_tokens=56, **ENDLESS))[0].finish == "length"
        held_up = re.search(r"^mortise_requests_in_flight\S* (\S+)", server.http.get("/metrics").text, re.MULTILINE)
        assert float(held_up[1]) >= 1
        chunks = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
    assert sum(choice["finish_reason"] == "length" for chunk in chunks for choice in chunk["choices"]) == 8
