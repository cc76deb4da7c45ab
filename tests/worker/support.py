"""Tiny random models, engines over them, and what transformers makes of the same weights."""

import json
import random
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from mortise_grammar.matchers import create_matcher
from mortise_worker.engine.core import Engine
from mortise_worker.engine.interfaces import Limits, LoadedRunner
from mortise_worker.engine.request import Request
from mortise_worker.engine.sampler import HostSampler
from mortise_worker.loading import load_model
from mortise_worker.settings import ModelSettings
from tests.grammar.texts import text_of
from tests.support.tokenizers import byte_tokenizer

# The tiny tokenizer has the 256 bytes and then an end token. The model has logits for more.
END = 256
VOCAB_SIZE = 272
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
WINDOWED = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 256}
ARCHITECTURES = {
    "llama": {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True, "shard_size": "100KB"},
    "llama-3": {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE},
    "mistral": {"sliding_window": None, "num_key_value_heads": 1, "head_dim": 64},
    "mistral-window": {"sliding_window": 21},
    "qwen2": {"rope_parameters": YARN},
    "qwen2-window": WINDOWED,
    "qwen3": {"head_dim": 96},
    "qwen3-window": WINDOWED,
    "smollm3": {"no_rope_layer_interval": 2},
    "smollm3-window": {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 21},
}
TINY = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": END,
}


def model_class(config):
    return AutoModelForCausalLM if config.get_text_config() is config else AutoModelForImageTextToText


def save_tiny_model(folder, family="llama", dtype=torch.bfloat16, shard_size="1GB", **overrides):
    """Saves a random model. One with a `text_config` is multimodal, and has the tiny sizes in there.

    A field that is given as `...` is left out.
    """
    if "text_config" in overrides:
        fields = overrides | {"text_config": TINY | overrides["text_config"]}
    else:
        fields = TINY | overrides
    config = AutoConfig.for_model(
        family, **deepcopy({name: value for name, value in fields.items() if value is not ...})
    )
    torch.manual_seed(0)
    model = model_class(config).from_config(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases and norms start as zeros and ones, which would hide their loss
            parameter.data += 0.2 * torch.randn_like(parameter)
    for name, buffer in model.named_buffers():
        if name.endswith(("layer_scalar", "e_score_correction_bias")):
            buffer += 0.2 * torch.randn_like(buffer)
    if model.get_output_embeddings().weight is model.get_input_embeddings().weight:
        model.get_decoder().norm.weight.data[::2] -= 2  # or it would do little but repeat its last token
    model.get_output_embeddings().weight.data[END] = 0  # so that no greedy reply ends by chance
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)

    byte_tokenizer(["<|end|>"]).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>", "chat_template": TEMPLATE}))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    """Calls `change` with the model's tensors by name, and saves what it leaves."""
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")
    return folder


def load(source, **settings):
    defaults = {"dtype": "float32", "device": "cpu", "threads": 1}
    return load_model(ModelSettings(str(source), **defaults | settings))


def random_tokens(count, seed):
    return random.Random(seed).choices(range(END), k=count)


def transformers_replies(source, prompts, max_tokens, defined=None):
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    suppressed = list(range(defined, model.config.vocab_size)) if defined else None
    outputs = [
        model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
            max_new_tokens=max_tokens,
            do_sample=False,
            suppress_tokens=suppressed,
        )
        for prompt in prompts
    ]
    return [output[0, len(prompt) :].tolist() for prompt, output in zip(prompts, outputs, strict=True)]


@dataclass
class Reply:
    updates: list = field(default_factory=list)
    sequence: object = None

    @property
    def tokens(self):
        return [token for update in self.updates for token in update.tokens]

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def last(self):
        return self.updates[-1]


class Rig:
    """A fresh engine over a loaded model, stepped by hand. It stands between the engine and the runner, to watch."""

    def __init__(self, model, pages=None, max_batch_size=16, max_batch_tokens=256, draft_tokens=0):
        self.model = model
        self.vocab_size = model.engine.runner.vocab_size
        self.page_count = pages or model.engine.runner.page_count
        self.copy_page = model.engine.runner.copy_page
        self.steps = []
        self.before_step = lambda chunks: None
        limits = Limits(max_batch_size, max_batch_tokens, 1024, draft_tokens)
        self.engine = Engine(LoadedRunner(self, HostSampler(), limits), model.tokens.token_set)
        self.scheduler = self.engine.scheduler

    def step(self, chunks, wanted=None):
        self.before_step(chunks)
        self.steps.append(list(chunks))
        return self.model.engine.runner.step(chunks, wanted)

    @property
    def tokens_run(self):
        return sum(len(chunk.tokens) for step in self.steps for chunk in step)

    def submit(self, prompt, max_tokens, grammar=None, close=False, **fields):
        request = self.engine.check(Request(prompt, max_tokens, **fields))
        matcher = grammar and create_matcher(
            self.model.vocabulary, text_of(grammar), None, max_tokens if close else None
        )
        reply = Reply()
        reply.sequence = self.engine.prepare(request, matcher, reply.updates.append)
        self.engine.add(reply.sequence)
        return reply

    def drain(self):
        while self.engine.busy:
            self.engine.step()
        assert self.scheduler.pages.available == self.page_count

    def generate(self, *args, **kwargs):
        reply = self.submit(*args, **kwargs)
        self.drain()
        return reply

    def generate_all(self, prompts, max_tokens):
        replies = [self.submit(prompt, max_tokens) for prompt in prompts]
        self.drain()
        return replies

    def text(self, reply):
        return b"".join(self.model.vocabulary.token_bytes[token] for token in reply.ids if token != END).decode()
