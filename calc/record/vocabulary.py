"""The words in which a recording is written. This module imports nothing, so a reader needs no torch."""

# What a traced tensor is. A gradient's free marks the moment at which autograd hands it over; whether it then stays
# is the sharding's business. A workspace is cuBLAS's: it is made once, at a thread's first product. Media are a
# batch's pixels or sound.
ACTIVATION, TEMPORARY, WEIGHT_CAST, CHECKPOINT, GRADIENT, WORKSPACE, MEDIA = range(7)

FORWARD, REFERENCE, BACKWARD = "forward", "reference", "backward"
DECODE = "decode"  # one token, after a forward pass has filled the cache
RELEASE = "release"  # the loop lets go of the model's output
RECOMPUTE = "recompute"  # work only; its memory belongs to the backward segment

# Kinds of work: half_flops, fp32_flops and attention_flops, by the unit that runs them; the bytes that everything
# else moves; and the kernels launched. A split model adds fp8_flops, and for each group of GPUs the bytes and the
# calls of its collectives, such as tensor_bytes and tensor_calls.
TENSOR, CONTEXT, EXPERT = "tensor", "context", "expert"

# Kernels that a result speaks of. The first comes with its heads, the second with the bytes of a token's activation.
MATH_ATTENTION, FUSED_GATE = "math attention", "fused gate"
CONVOLUTION = "convolution"

TRL_TILE_ROWS, TRL_TILE_COLUMNS = 4096, 32_768  # TRL 1.20: kernels/chunked_logprob.py and trainer/utils.py
