"""A trained model's worker is killed in mid-stream."""

from tests.faults.replies import Replies
from tests.faults.stack import Stack
from tests.faults.traffic import Client, Load, asking, record
from tests.support.processes import MODEL
from tests.support.server import function, json_schema

SENTENCE = {"type": "string", "pattern": "^[A-Za-z ,.]{80,120}$"}
CITY = json_schema(record(history=SENTENCE, sights=SENTENCE, people={"type": "integer", "minimum": 0, "maximum": 9999}))
BODIES = [
    asking("Describe Paris.", response_format=CITY, temperature=0),
    asking("Describe Cairo.", response_format=CITY, seed=7),
    asking("Mail Ann about lunch.", tools=[function("mail", subject=SENTENCE, body=SENTENCE)], tool_choice="required")
    | {"seed": 8, "parallel_tool_calls": False},
]


def test_the_client_sees_the_very_reply_that_it_would_have_had(tmp_path):
    with Stack(tmp_path, "--model", MODEL, "--kv-cache-size", "256Mi", "--context-length", 1024) as stack:
        stack.mend()
        with Client(stack.gateway.url) as client:
            replies = Replies(stack, client, BODIES)
            with Load(client, clients=1) as load:
                replies.busiest.kill()
                replies.assert_moved()
                load.wait_for(1)
        assert {stream.result().finish for stream in replies.streams} == {"stop", "tool_calls"}
