"""The words in which a recording is written. This module imports nothing, so a reader needs no torch."""

# What a traced tensor is. A gradient's free marks the moment at which autograd hands it over; whether it then stays
# is the sharding's business. A workspace is cuBLAS's: it is made once, at a thread's first product. Media are a
# batch's pixels or sound. Only the virtual card sees weights and an optimizer's states being made.
ACTIVATION, TEMPORARY, WEIGHT_CAST, CHECKPOINT, GRADIENT, WORKSPACE, MEDIA, WEIGHT, STATE = range(9)

FORWARD, REFERENCE, BACKWARD = "forward", "reference", "backward"
DECODE = "decode"  # one token, after a forward pass has filled the cache
RELEASE = "release"  # the loop lets go of the model's output
RECOMPUTE = "recompute"  # work only; its memory belongs to the backward segment
LOADING, INFERENCE, OPTIMIZER = "loading", "inference", "optimizer"  # the virtual card's further phases

# What the virtual card asks of its allocator, in the order of allocator.c. An event is one integer: the number of its
# allocation, shifted by `ACTION_BITS`, and the action. A refused allocation is one that ran out of memory.
ALLOCATE, FREE, FREE_LATE, CATCH_UP, EMPTY_CACHE, REFUSED = range(6)
ACTION_BITS = 3
RECORDING_FORMAT, RECORDING_VERSION = "vramplan recording", 1
MOST_ALLOCATIONS = 4_000_000  # in one recording

# What a recording may have found at a line of the script. Each says what its text is.
FINDINGS = {
    "made_up": "the assumption",
    "mixed_devices": "CUDA's error",
    "unknown_kernel": "its name",
    "largest_size": "empty: a size depends on the model's values, and was taken at its largest",
    "plain_scan": "the name of a Hub's kernel for a recurrent layer, whose plain form was played",
    "allocator_setting": "the name of one that is not played",
    "kept_graph": "empty: a sum of losses keeps their graphs",
    "unused_graph": "empty: a model runs with gradients on, and no backward pass follows",
    "not_played": "what the run does and the recording lacks, which may take more memory",
    "remark": "a whole sentence",
}
# Why a recording ends.
ENDINGS = {
    "finished": "the script ended",
    "steps": "its steps were played",
    "cut_short": "it was stopped before that, and the text says why",
    "out_of_memory": "it ran out, and did not recover",
    "mixed_devices": "it raised that error",
    "error": "it raised another, and the text is its class",
}

# Kinds of work: half_flops, fp32_flops and attention_flops, by the unit that runs them; the bytes that everything
# else moves; and the kernels launched. A split model adds fp8_flops, and for each group of GPUs the bytes and the
# calls of its collectives, such as tensor_bytes and tensor_calls. The virtual card adds tf32_flops, and the
# transfer_bytes that cross to or from the host.
TENSOR, CONTEXT, EXPERT = "tensor", "context", "expert"

# Kernels that a result speaks of. The first comes with its heads, the second with the bytes of a token's activation.
MATH_ATTENTION, FUSED_GATE = "math attention", "fused gate"
CONVOLUTION = "convolution"

TRL_TILE_ROWS, TRL_TILE_COLUMNS = 4096, 32_768  # TRL 1.20: kernels/chunked_logprob.py and trainer/utils.py
