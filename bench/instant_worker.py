"""A worker with the real tokenizer and no model, so that the gateway is all there is to measure.

It answers a constrained request at once, in three messages. Free text gets one token, and then stays open.
"""

import asyncio
import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from orders import MODEL
from tokenizers import Tokenizer

from mortise_common.runtime.lifecycle import run_service
from mortise_common.runtime.rpc import RpcServer
from mortise_proto.v2 import model_pb2, worker_pb2, worker_pb2_grpc

ORDER = {
    "customer_name": "Maria Gonzalez",
    "city": "Rotterdam",
    "product": "blue ceramic coffee mugs",
    "quantity": 12,
    "priority": "high",
    "gift_wrap": True,
}


class InstantWorker(worker_pb2_grpc.WorkerServicer):
    def __init__(self) -> None:
        definition, config = (
            Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8")
            for name in ("tokenizer.json", "tokenizer_config.json")
        )
        tokenizer, config = Tokenizer.from_str(definition), json.loads(config)
        ends, size = [tokenizer.token_to_id(config["eos_token"])], tokenizer.get_vocab_size()
        self._description = worker_pb2.ModelDescription(
            digest="instant",
            tokenizer=model_pb2.Tokenizer(definition=definition, end_tokens=ends, vocab_size=size),
            chat_template=config["chat_template"],
            context_length=131_072,
        )
        tokens = tokenizer.encode(json.dumps(ORDER)).ids
        self._messages = [
            worker_pb2.GenerateResponse(tokens=part, forced=[False] * len(part))
            for part in (tokens[:6], tokens[6:24], tokens[24:])
        ]
        self._messages[0].start.tier = worker_pb2.TIER_FSM
        self._messages[-1].finish.reason = worker_pb2.FINISH_REASON_STOP

    async def Describe(self, request, context):  # noqa: N802
        return self._description

    async def Generate(self, request, context):  # noqa: N802
        for message in self._messages:
            await context.write(message)
            if not request.HasField("grammar"):
                await asyncio.Event().wait()


async def serve(stopping: asyncio.Event) -> None:
    rpc = RpcServer(sys.argv[1], probes={})
    worker_pb2_grpc.add_WorkerServicer_to_server(InstantWorker(), rpc.server)
    await rpc.start()
    await rpc.serve_until(stopping, 0)


if __name__ == "__main__":
    run_service(serve)
