"""LoRA adapters that peft makes, and what peft replies with them."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer


def save_adapter(base, folder, seed=0, spread=0.2, **settings):
    """Saves a random adapter, and returns peft's model with it."""
    torch.manual_seed(seed)
    config = LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | settings)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # it starts as zeros, which would change nothing
            parameter.data.normal_(std=spread)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


def greedy_tokens(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    output = model.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **options
    )
    return output[0, len(prompt) :].tolist()


def greedy_text(model, base, prompt, count):
    tokenizer = AutoTokenizer.from_pretrained(base)
    return tokenizer.decode(greedy_tokens(model, tokenizer.encode(prompt), count), skip_special_tokens=True)
