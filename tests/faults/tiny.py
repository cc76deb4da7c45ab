"""A Llama with random weights and SmolLM2's tokenizer. It is quick, and only the mask makes its replies valid."""

import json
import shutil

import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download

from tests.support.processes import MODEL

WIDTH, TOKENS = 32, 49152
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": TOKENS,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 4096,
    "eos_token_id": 2,
}
MATRICES = [*(f"self_attn.{name}_proj" for name in "qkvo"), *(f"mlp.{name}_proj" for name in ("gate", "up", "down"))]
NORMS = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]


def save_tiny_llama(folder):
    """Without torch, whose import would take longer than most of these tests."""
    rng = np.random.default_rng(0)
    shapes = {f"model.layers.0.{name}": (WIDTH, WIDTH) for name in MATRICES}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (TOKENS, WIDTH))
    weights = {f"{name}.weight": 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {f"model.{name}.weight": np.ones(WIDTH, np.float32) for name in NORMS}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(MODEL, name), folder / name)
    return folder
