"""Long replies in progress, for a fault to hit."""

from tests.faults.traffic import COUNT, asking, record
from tests.support.server import function, json_schema

TEXT = {"type": "string", "pattern": "^[a-z ]{150}$"}
TREE = record(text=TEXT, count=COUNT, children={"type": "array", "items": {"$ref": "#"}, "maxItems": 0})
# Some hundred steps each, and with all that a worker must rebuild: grammar state, randomness, penalties and budget.
LONG = [
    asking("One.", response_format=json_schema(record(first=TEXT, second=TEXT)), temperature=0),
    asking("Two.", response_format=json_schema(TREE | {"properties": TREE["properties"] | {"more": TEXT}}), seed=2),
    asking("Three.", tools=[function("note", first=TEXT, second=TEXT)], seed=3, frequency_penalty=0.5)
    | {"tool_choice": {"type": "function", "function": {"name": "note"}}},
    asking("Four.", response_format=json_schema(record(story={"type": "string", "minLength": 300})), seed=4)
    | {"mortise": {"close_on_budget": True}, "max_tokens": 100},
    asking("Five.", seed=5, presence_penalty=1, max_tokens=100),
]


def written(choice):
    return choice.content, [(call.name, call.arguments) for call in choice.calls], choice.finish


class Replies:
    """Streams that are all under way, on slowed workers, and what they would be if nothing happened to them."""

    def __init__(self, stack, client, bodies):
        self._stack = stack
        self._undisturbed = [written(client.ask(body)) for body in bodies]
        for worker in stack.workers:
            worker.hinder("slow")
        self.streams = [client.stream(body) for body in bodies]
        for stream in self.streams:
            stream.wait_until_under_way()
        served = {each: [stream for stream in self.streams if each.took(stream.id)] for each in stack.workers}
        self.other, self.busiest = sorted(served, key=lambda worker: len(served[worker]))
        self.at_risk = served[self.busiest]

    def assert_unbroken(self):
        assert [written(stream.result()) for stream in self.streams] == self._undisturbed

    def assert_moved(self):
        self.other.hinder("")
        self.assert_unbroken()
        for stream in self.at_risk:
            [tokens_kept] = self.other.took(stream.id)
            assert tokens_kept > 0
