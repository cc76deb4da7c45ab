"""Tiny configs of the families that are not like Llama, by `model_type` and then a variant's name.

Caps, scales and windows are set far from their neutral values, so that the loss of any one changes the tokens.
"""

from tests.worker.support import YARN

WINDOW = {"sliding_window": 21}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1, "moe_intermediate_size": 32}
GEMMA = MIXED | {"query_pre_attn_scalar": 8}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.4,
    "logits_scaling": 6.0,
    "head_dim": ...,
}
GEMMA4 = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 64,
    "vocab_size_per_layer_input": 272,
    "hidden_size_per_layer_input": 8,
    "num_kv_shared_layers": 2,
    "final_logit_softcapping": 3.0,
    "pad_token_id": 0,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
MROPE = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}

FAMILIES = {
    "cohere2": MIXED | {"logit_scale": 0.25, "head_dim": ...},
    "deepseek_v3": ROUTED
    | {"first_k_dense_replace": 1, "num_key_value_heads": 4, "head_dim": ..., "q_lora_rank": 32, "kv_lora_rank": 32}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA,
    "gemma3": {"text_config": GEMMA, "vision_config": VISION | {"image_size": 32}, "mm_tokens_per_image": 4},
    "gemma4": {"text_config": GEMMA4},
    "gemma4_text-experts": GEMMA4
    | {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
    | {"num_global_key_value_heads": 1, "enable_moe_block": True}
    | {"num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32},
    "glm": {},
    "glm4": {},
    "glm4_moe": ROUTED | {"first_k_dense_replace": 1},
    "gpt_oss": MIXED | EXPERTS | {"rope_parameters": YARN},
    "granite": GRANITE,
    "granitemoe": GRANITE | EXPERTS | {"tie_word_embeddings": True},
    "mistral3": {"text_config": {"model_type": "mistral"}, "vision_config": VISION, "tie_word_embeddings": False},
    "mixtral": EXPERTS | WINDOW | {"shard_size": "100KB"},
    "olmo2": {},
    "olmo3": MIXED,
    "phi": {},
    "phi3": WINDOW | {"partial_rotary_factor": 0.75},
    "phimoe": EXPERTS | WINDOW,
    "stablelm": {"head_dim": ...},  # passes no arguments on to its attention
    "qwen3_moe": {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "norm_topk_prob": True},
    "qwen3_vl": {
        "text_config": {"rope_parameters": MROPE},
        "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    },
}
# Those that the native runner takes too, whose heads must be a multiple of 32 wide.
NATIVE_FAMILIES = {
    "gemma": {},
    **{name: FAMILIES[name] for name in ("gemma2", "gemma3_text", "gemma3")},
    **{name: FAMILIES[name] | {"hidden_size": 128, "initializer_range": 0.1} for name in ("granite", "granitemoe")},
}
