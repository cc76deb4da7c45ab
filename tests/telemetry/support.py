"""Reads what the services tell of themselves."""

import json
import secrets
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

API_KEY = "sk-client-3f9a61c0"
TOKEN = "service-7be41d02"
CALLER_SPAN = "00f067aa0ba902b7"


class Caller:
    """A client that has begun a trace."""

    def __init__(self, *, sampled=True):
        self.trace_id = secrets.token_hex(16)
        self.request_id = f"req-{secrets.token_hex(4)}"
        traceparent = f"00-{self.trace_id}-{CALLER_SPAN}-{int(sampled):02}"
        self.headers = {"traceparent": traceparent, "x-request-id": self.request_id}

    def chat(self, server, content="Hello.", **fields):
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 24, **fields}
        return server.http.post("/v1/chat/completions", json=body, headers=self.headers)

    def spans(self, server, receiver, *names):
        """Once those with these names have arrived, and the parents of all."""

        def whole():
            spans = receiver.trace(self.trace_id)
            known = {CALLER_SPAN, *(span.id for span in spans)}
            return {span.name for span in spans} >= set(names) and all(span.parent_id in known for span in spans)

        server.wait_until(lambda: receiver.trace(self.trace_id) and whole(), seconds=60)
        return receiver.trace(self.trace_id)

    def access_line(self, server):
        def lines():
            return [each for each in self.log(server) if each["component"] == "gateway" and "status" in each]

        server.wait_until(lines, seconds=60)
        (line,) = lines()
        return line

    def log(self, process):
        return [entry for entry in entries(process) if entry.get("request_id") == self.request_id]


def entries(process):
    found = []
    for line in process.output.splitlines():
        with suppress(ValueError):
            found.append(json.loads(line))
    return found


class Metrics:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items())


def scrape(server):
    return Metrics(server.http.get("/metrics").raise_for_status().text)


def write_certificate(folder, authority, name="mortise"):
    certificate = authority.issue_cert(name)
    folder.mkdir(exist_ok=True)
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    return folder
