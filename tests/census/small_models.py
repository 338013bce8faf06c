WIDTHS = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "vocab_size": 300,
    "max_position_embeddings": 64,
}
GROUPED = WIDTHS | {"num_key_value_heads": 2}
EXPERTS = GROUPED | {"dtype": "bfloat16", "num_experts_per_tok": 2}

SMALL = {
    "llama": {"model_type": "llama", **GROUPED},
    "mistral": {"model_type": "mistral", "sliding_window": 8, **GROUPED},
    "bert": {"model_type": "bert", **WIDTHS},
    "gpt2": {
        "model_type": "gpt2",
        "n_embd": 64,
        "n_head": 4,
        "n_layer": 3,
        "n_positions": 64,
        "vocab_size": 300,
    },
    "t5": {
        "model_type": "t5",
        "d_model": 64,
        "d_ff": 96,
        "d_kv": 16,
        "num_heads": 4,
        "num_layers": 3,
        "num_decoder_layers": 5,
        "vocab_size": 300,
        "decoder_start_token_id": 0,
    },
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, **EXPERTS},
    "qwen2_moe": {
        "model_type": "qwen2_moe",
        "num_experts": 4,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "mlp_only_layers": [0],
        **EXPERTS | {"dtype": "float32"},
    },
}
