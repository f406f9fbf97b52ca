# The dimensions of the models in training.csv, from their published configs.
Mistral-7B-v0.1:
  model_type: mistral
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 32000
  tie_word_embeddings: false
  sliding_window: 4096
Mixtral-8x7B-Instruct-v0.1:
  model_type: mixtral
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 32000
  tie_word_embeddings: false
  num_local_experts: 8
  num_experts_per_tok: 2
Llama-2-70b-hf:
  model_type: llama
  hidden_size: 8192
  intermediate_size: 28672
  num_hidden_layers: 80
  num_attention_heads: 64
  num_key_value_heads: 8
  vocab_size: 32000
  tie_word_embeddings: false
  max_position_embeddings: 4096
Qwen2.5-1.5B-Instruct:
  model_type: qwen2
  hidden_size: 1536
  intermediate_size: 8960
  num_hidden_layers: 28
  num_attention_heads: 12
  num_key_value_heads: 2
  vocab_size: 151936
  tie_word_embeddings: true
SmolLM2-1.7B:
  model_type: llama
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 24
  num_attention_heads: 32
  num_key_value_heads: 32
  vocab_size: 49152
  tie_word_embeddings: true
  max_position_embeddings: 8192
TinyLlama-1.1B-Chat-v1.0:
  model_type: llama
  hidden_size: 2048
  intermediate_size: 5632
  num_hidden_layers: 22
  num_attention_heads: 32
  num_key_value_heads: 4
  vocab_size: 32000
  tie_word_embeddings: false
  max_position_embeddings: 2048
SmolLM2-135M:
  model_type: llama
  hidden_size: 576
  intermediate_size: 1536
  num_hidden_layers: 30
  num_attention_heads: 9
  num_key_value_heads: 3
  vocab_size: 49152
  tie_word_embeddings: true
  max_position_embeddings: 8192
SmolLM2-360M:
  model_type: llama
  hidden_size: 960
  intermediate_size: 2560
  num_hidden_layers: 32
  num_attention_heads: 15
  num_key_value_heads: 5
  vocab_size: 49152
  tie_word_embeddings: true
  max_position_embeddings: 8192
Qwen2.5-1.5B:
  model_type: qwen2
  hidden_size: 1536
  intermediate_size: 8960
  num_hidden_layers: 28
  num_attention_heads: 12
  num_key_value_heads: 2
  vocab_size: 151936
  tie_word_embeddings: true
Llama-3.2-3B:
  model_type: llama
  hidden_size: 3072
  intermediate_size: 8192
  num_hidden_layers: 28
  num_attention_heads: 24
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: true
  max_position_embeddings: 131072
Qwen2.5-7B:
  model_type: qwen2
  hidden_size: 3584
  intermediate_size: 18944
  num_hidden_layers: 28
  num_attention_heads: 28
  num_key_value_heads: 4
  vocab_size: 152064
  tie_word_embeddings: false
Llama-3.2-1B:
  model_type: llama
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 16
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 64
  vocab_size: 128256
  tie_word_embeddings: true
  max_position_embeddings: 131072
bert-base:
  model_type: bert
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  vocab_size: 30522
  max_position_embeddings: 512
  type_vocab_size: 2
t5-small:
  model_type: t5
  vocab_size: 32128
  d_model: 512
  d_ff: 2048
  d_kv: 64
  num_layers: 6
  num_heads: 8
Qwen2.5-0.5B:
  model_type: qwen2
  hidden_size: 896
  intermediate_size: 4864
  num_hidden_layers: 24
  num_attention_heads: 14
  num_key_value_heads: 2
  vocab_size: 151936
  tie_word_embeddings: true
  max_position_embeddings: 32768
Llama-3.1-8B:
  model_type: llama
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  max_position_embeddings: 131072
whisper-tiny:
  model_type: whisper
  d_model: 384
  encoder_layers: 4
  encoder_attention_heads: 6
  encoder_ffn_dim: 1536
  decoder_layers: 4
  decoder_attention_heads: 6
  decoder_ffn_dim: 1536
Llama-70B-12-layers:
  model_type: llama
  num_hidden_layers: 12
  hidden_size: 8192
  intermediate_size: 28672
  num_attention_heads: 64
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: false
DeepSeek-V2-4-layers:
  model_type: deepseek_v2
  num_hidden_layers: 4
  hidden_size: 5120
  intermediate_size: 12288
  moe_intermediate_size: 1536
  num_attention_heads: 128
  num_key_value_heads: 128
  vocab_size: 102528
  n_routed_experts: 160
  num_experts_per_tok: 6
  n_shared_experts: 2
  first_k_dense_replace: 1
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  tie_word_embeddings: false
Llama-3-8B-dimensions:
  model_type: llama
  num_hidden_layers: 32
  hidden_size: 4096
  intermediate_size: 14336
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: false
Qwen3-4B-dimensions:
  model_type: qwen3
  head_dim: 128
  hidden_size: 2560
  intermediate_size: 9728
  max_position_embeddings: 40960
  num_attention_heads: 32
  num_hidden_layers: 36
  num_key_value_heads: 8
  vocab_size: 151936
  tie_word_embeddings: true
Qwen3-32B-dimensions:
  model_type: qwen3
  head_dim: 128
  hidden_size: 5120
  intermediate_size: 25600
  max_position_embeddings: 40960
  num_attention_heads: 64
  num_hidden_layers: 64
  num_key_value_heads: 8
  vocab_size: 151936
  tie_word_embeddings: false
Qwen3-30B-A3B-dimensions:
  model_type: qwen3_moe
  head_dim: 128
  hidden_size: 2048
  intermediate_size: 6144
  max_position_embeddings: 40960
  moe_intermediate_size: 768
  num_attention_heads: 32
  num_experts: 128
  num_experts_per_tok: 8
  num_hidden_layers: 48
  num_key_value_heads: 4
  vocab_size: 151936
  norm_topk_prob: true
GPT-22B:
  model_type: gpt2
  n_layer: 48
  n_embd: 6144
  n_head: 64
  n_inner: 24576
  n_positions: 2048
  vocab_size: 51200
GPT-530B:
  model_type: gpt2
  n_layer: 105
  n_embd: 20480
  n_head: 128
  n_inner: 81920
  n_positions: 2048
  vocab_size: 51200
