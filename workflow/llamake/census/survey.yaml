# The 27 models of the survey at chinasem.cn/article/956812, in the form of the config's ops.models.
# `stand_in` marks a model whose own code is not in transformers, and says how the traced one differs.
# `widths` says where the figures came from. Figures marked "unchecked" were compared with no file.
# Where the source gives no dtype, that is unchecked too.

bert-base-chinese:
  widths: config.json of google-bert/bert-base-chinese
  config: {model_type: bert, dtype: float32, num_hidden_layers: 12, hidden_size: 768,
    intermediate_size: 3072, num_attention_heads: 12, vocab_size: 21128}

gpt2:
  widths: config.json of openai-community/gpt2
  config: {model_type: gpt2, dtype: float32, n_layer: 12, n_embd: 768, n_head: 12, vocab_size: 50257}

t5-base:
  widths: config.json of google-t5/t5-base, which also gives these settings for summaries
  config: {model_type: t5, dtype: float32, num_layers: 12, d_model: 768, d_ff: 3072, d_kv: 64,
    num_heads: 12, vocab_size: 32128, decoder_start_token_id: 0}
  generation: {num_beams: 4, early_stopping: true, length_penalty: 2.0, min_length: 30,
    no_repeat_ngram_size: 3}

llama-13b:
  widths: pretrain_llama_13b_ptd.sh in Ascend/MindSpeed-LLM; vocabulary of the LLaMA tokenizer
  config: &llama-13b {model_type: llama, dtype: float16, num_hidden_layers: 40, hidden_size: 5120,
    intermediate_size: 13824, num_attention_heads: 40, vocab_size: 32000}

llama-2-13b-chat:
  widths: Llama-2-13b in litgpt/config.py of Lightning-AI/litgpt
  config: *llama-13b

llama-3-8b-chinese-chat:
  widths: its base model, Llama-3-8B, in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: llama, dtype: bfloat16, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 14336, num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256}

deepseek-coder-33b:
  widths: recalled from config.json of deepseek-ai/deepseek-coder-33b-instruct, unchecked
  config: {model_type: llama, dtype: bfloat16, num_hidden_layers: 62, hidden_size: 7168,
    intermediate_size: 19200, num_attention_heads: 56, num_key_value_heads: 8, vocab_size: 32256,
    rope_scaling: {rope_type: linear, factor: 4.0}}

yi-34b:
  widths: pretrain_yi_34b_ptd_16p.sh in Ascend/MindSpeed-LLM; vocabulary unchecked
  config: {model_type: llama, dtype: bfloat16, num_hidden_layers: 60, hidden_size: 7168,
    intermediate_size: 20480, num_attention_heads: 56, num_key_value_heads: 8, vocab_size: 64000}

mixtral-8x22b:
  widths: Mixtral-8x22B in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: mixtral, dtype: bfloat16, num_hidden_layers: 56, hidden_size: 6144,
    intermediate_size: 16384, num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 32768,
    num_local_experts: 8, num_experts_per_tok: 2}

falcon-7b-instruct:
  widths: falcon-7b in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: falcon, dtype: bfloat16, num_hidden_layers: 32, hidden_size: 4544,
    num_attention_heads: 71, multi_query: true, parallel_attn: true, vocab_size: 65024}

gemma-7b:
  widths: Gemma-7b in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: gemma, dtype: bfloat16, num_hidden_layers: 28, hidden_size: 3072,
    intermediate_size: 24576, num_attention_heads: 16, num_key_value_heads: 16, head_dim: 256,
    vocab_size: 256000}

qwen1.5-7b:
  widths: pretrain_qwen15_7b_ptd.sh in Ascend/MindSpeed-LLM
  config: {model_type: qwen2, dtype: bfloat16, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 11008, num_attention_heads: 32, num_key_value_heads: 32, vocab_size: 151936}

olmo-7b:
  widths: OLMo-7B-hf in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: olmo, dtype: float32, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 11008, num_attention_heads: 32, vocab_size: 50304}

phi-3-mini-4k:
  widths: Phi-3-mini-4k-instruct in litgpt/config.py of Lightning-AI/litgpt
  config: {model_type: phi3, dtype: bfloat16, num_hidden_layers: 32, hidden_size: 3072,
    intermediate_size: 8192, num_attention_heads: 32, sliding_window: 2048, vocab_size: 32064}

baichuan-7b:
  stand_in: the model computes Q, K and V with one matrix
  widths: models/configuration_baichuan.py in baichuan-inc/Baichuan-7B
  config: {model_type: llama, dtype: float32, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 11008, num_attention_heads: 32, vocab_size: 64000}

internlm-7b:
  stand_in: the same layers, written in the makers' own code
  widths: internlm in model_preset.py of mlc-ai/mlc-llm
  config: {model_type: llama, dtype: float16, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 11008, num_attention_heads: 32, attention_bias: true, vocab_size: 103168}

internlm2-20b:
  stand_in: the model computes Q, K and V with one matrix
  widths: configs/_base_/models/internlm2_20B.py in InternLM/InternEvo
  config: {model_type: llama, dtype: bfloat16, num_hidden_layers: 48, hidden_size: 6144,
    intermediate_size: 16384, num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 92544}

xverse-7b:
  stand_in: the same layers, written in the makers' own code
  widths: recalled from config.json of xverse/XVERSE-7B, unchecked
  config: {model_type: llama, dtype: bfloat16, num_hidden_layers: 32, hidden_size: 4096,
    intermediate_size: 11008, num_attention_heads: 32, vocab_size: 100534}

chatglm2-6b:
  stand_in: the model computes Q, K and V with one matrix, and puts the sequence axis first
  widths: taken to be those of chatglm3-6b, unchecked
  config: &chatglm {model_type: glm, dtype: float16, num_hidden_layers: 28, hidden_size: 4096,
    intermediate_size: 13696, num_attention_heads: 32, num_key_value_heads: 2, head_dim: 128,
    vocab_size: 65024, pad_token_id: 0, eos_token_id: 2}

chatglm3-6b:
  stand_in: the model computes Q, K and V with one matrix, and puts the sequence axis first
  widths: chatglm in model_preset.py of mlc-ai/mlc-llm
  config: *chatglm

qwen-14b-chat:
  stand_in: the model computes Q, K and V with one matrix, and rescales long contexts
  widths: pretrain_qwen_14b_ptd.sh in Ascend/MindSpeed-LLM; vocabulary from QwenLM/Qwen's tracker
  config: {model_type: qwen2, dtype: bfloat16, num_hidden_layers: 40, hidden_size: 5120,
    intermediate_size: 13696, num_attention_heads: 40, num_key_value_heads: 40, vocab_size: 152064}

deepseek-moe-16b:
  stand_in: the model has no gate on its shared experts
  widths: deepseek in model_preset.py of mlc-ai/mlc-llm
  config: {model_type: qwen2_moe, dtype: bfloat16, num_hidden_layers: 28, hidden_size: 2048,
    intermediate_size: 10944, num_attention_heads: 16, num_key_value_heads: 16, vocab_size: 102400,
    mlp_only_layers: [0], num_experts: 64, num_experts_per_tok: 6, moe_intermediate_size: 1408,
    shared_expert_intermediate_size: 2816, qkv_bias: false}

grok-1:
  stand_in: the model caps attention scores with tanh, and has four norms a layer
  widths: run.py in xai-org/grok-1
  config: {model_type: mixtral, dtype: bfloat16, num_hidden_layers: 64, hidden_size: 6144,
    intermediate_size: 32768, num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 131072,
    num_local_experts: 8, num_experts_per_tok: 2, hidden_act: gelu}

baichuan2-13b-chat:
  stand_in: only ALiBi is shared; the model has RMS norms and a gated feed-forward of width 13696
  widths: pretrain_baichuan2_ptd_13B.sh in Ascend/MindSpeed-LLM; vocabulary from mlc-ai/mlc-llm
  config: {model_type: bloom, dtype: bfloat16, n_layer: 40, hidden_size: 5120, n_head: 40,
    vocab_size: 125696}

chatglm-6b:
  stand_in: layer norms, GELU and rotary positions are shared; the model has two-dimensional
    positions and sees its prompt in both directions
  widths: public copies of config.json of THUDM/chatglm-6b
  config: {model_type: gpt_neox, dtype: float16, num_hidden_layers: 28, hidden_size: 4096,
    intermediate_size: 16384, num_attention_heads: 32, use_parallel_residual: false,
    vocab_size: 130528}

openelm-3b:
  stand_in: Q and K norms are shared; the model's layers widen with depth, and this is the widest
  widths: OpenELM-3B in general_gpt.py and openelm_3B.yaml of apple/corenet
  config: {model_type: qwen3, dtype: bfloat16, num_hidden_layers: 36, hidden_size: 3072,
    intermediate_size: 12288, num_attention_heads: 24, num_key_value_heads: 6, head_dim: 128,
    tie_word_embeddings: true, vocab_size: 32128}

yuan2-51b:
  stand_in: short causal convolutions are shared; the model has dense ones inside each attention
    layer, and this alternates depthwise ones with attention
  widths: pretrain_yuan2.0_51B.sh in IEIT-Yuan/Yuan-2.0; feed-forward and vocabulary unchecked
  config: {model_type: lfm2, dtype: bfloat16, num_hidden_layers: 42, hidden_size: 8192,
    intermediate_size: 32768, block_auto_adjust_ff_dim: false, num_attention_heads: 64,
    num_key_value_heads: 64, conv_L_cache: 2, vocab_size: 135040,
    full_attn_idxs: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33, 35, 37, 39, 41]}
