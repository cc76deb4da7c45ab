"""A worker that writes what it is told to, grammar or not: what a real one cannot be made to do on demand."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from mortise_proto.v2 import model_pb2, worker_pb2, worker_pb2_grpc
from tests.support.processes import MODEL

END_TOKEN = 2
CONTEXT_LENGTH = 2048
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
# What a vision model's template does: it takes only lists of parts, and puts a control token in an image's place.
SEEING = CHATML.replace(
    "{{ message.content }}",
    "{% for part in message.content %}{{ '<filename>' if part.type == 'image' else part.text }}{% endfor %}",
)
IMAGE_TOKENS = 64
THINKING = CHATML + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
# In a script: end the reply as if its budget had run out.
CUT = object()
# In a script: wait until the gateway cancels the call.
HANG = object()
# In a script: write as fast as the gateway reads, until it cancels the call.
FLOOD = object()


class Forced(str):
    """In a script: text that the grammar forced."""


@dataclass
class Wanted:
    """In a script: the grammar refused the first token of this text, in the place of the token that follows."""

    text: str
    probability: float = 0.9


class Script:
    """What the workers write next, and what they were asked.

    Each reply is a list of texts, statuses, events and the above.
    """

    def __init__(self):
        self.definition = Path(hf_hub_download(MODEL, "tokenizer.json")).read_text(encoding="utf-8")
        self.tokenizer = Tokenizer.from_str(self.definition)
        self.replies = deque()
        self.requests = []
        self.flooded = 0
        self.hanging = threading.Event()
        self.cancelled = threading.Event()

    def write(self, *replies):
        self.replies = deque([reply] if isinstance(reply, str) else reply for reply in replies)
        self.requests.clear()
        self.flooded = 0
        self.hanging.clear()
        self.cancelled.clear()

    @property
    def prompt(self):
        """The last one that a worker was sent."""
        return self.text(self.requests[-1].prompt_tokens)

    def text(self, tokens):
        return self.tokenizer.decode(list(tokens), skip_special_tokens=False)


class ScriptedWorker(worker_pb2_grpc.WorkerServicer):
    def __init__(self, script, **described):
        self._script = script
        self._described = {"chat_template": CHATML, "context_length": CONTEXT_LENGTH} | described
        self._server = grpc.server(ThreadPoolExecutor(16))
        worker_pb2_grpc.add_WorkerServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.served = 0

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def Describe(self, request, context):  # noqa: N802
        script = self._script
        size = script.tokenizer.get_vocab_size()
        tokenizer = model_pb2.Tokenizer(definition=script.definition, end_tokens=[END_TOKEN], vocab_size=size)
        return worker_pb2.ModelDescription(digest="scripted", tokenizer=tokenizer, **self._described)

    def Generate(self, request, context):  # noqa: N802
        script = self._script
        script.requests.append(request)
        self.served += 1
        tier = worker_pb2.TIER_CFG if request.HasField("grammar") else None
        start, refusals = worker_pb2.Start(tier=tier, watched=request.grammar.watch), []
        start.image_tokens = IMAGE_TOKENS * len(request.images)
        for step in self.next_reply(request):
            if isinstance(step, grpc.StatusCode):
                context.abort(step, "as scripted")
            elif isinstance(step, threading.Event):
                step.wait(120)
            elif isinstance(step, Wanted):
                token = script.tokenizer.encode(step.text).ids[0]
                refusals = [worker_pb2.RefusedToken(token=token, probability=step.probability)]
            elif step is HANG:
                context.add_callback(script.cancelled.set)
                script.hanging.set()
                script.cancelled.wait(120)
                return
            elif step is FLOOD:
                context.add_callback(script.cancelled.set)
                tokens = script.tokenizer.encode(" word" * 100).ids
                yield self._message(request, tokens, start)
                message = self._message(request, tokens, None)
                while True:
                    script.flooded += message.ByteSize()
                    yield message
            elif step is CUT:
                yield self._message(request, [], start, worker_pb2.FINISH_REASON_LENGTH)
                return
            else:
                for token in script.tokenizer.encode(step).ids:
                    message = self._message(request, [token], start, forced=isinstance(step, Forced))
                    message.refusals.extend(refusals)
                    yield message
                    start, refusals = None, []
        yield self._message(request, [END_TOKEN], start, worker_pb2.FINISH_REASON_STOP)

    def next_reply(self, request):
        return self._script.replies.popleft()

    def _message(self, request, tokens, start, reason=None, forced=False):
        message = worker_pb2.GenerateResponse(tokens=tokens, forced=[forced] * len(tokens), start=start)
        if reason:
            message.finish.reason = reason
        if request.HasField("top_logprobs"):
            for token in tokens:
                top = [token][: request.top_logprobs]
                message.logprobs.add(logprob=-0.5, top_tokens=top, top_logprobs=[-0.5] * len(top))
        return message
