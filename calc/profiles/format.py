"""The vocabulary that the tracer writes and the replay reads. docs/architecture.md describes the format."""

# What an event's bytes are. A gradient event has no free: how long gradients stay is the sharding's business.
ACTIVATION, TEMPORARY, WEIGHT_CAST, CHECKPOINT, GRADIENT = range(5)
CHANNELS = 5

OUTSIDE = 0  # the unit of all that is in no block: embeddings, final norm, head
FORWARD, REFERENCE, BACKWARD = "forward", "reference", "backward"
RECOMPUTE = "recompute"  # work only; its memory belongs to the backward segment

# Kinds of work: half_flops, fp32_flops and attention_flops, by the unit that runs them; the bytes that everything
# else moves; and the kernels launched.

# A term is (c, i, j, r, k, m), standing for c * batch^i * length^j * (length + r)^k * loss_rows^m.
Term = tuple[int, int, int, int, int, int]

EXPERT_CHUNK_BYTES = 2**28  # transformers/integrations/moe.py, _weighted_sum
TRL_TILE_ROWS, TRL_TILE_COLUMNS = 4096, 32_768  # TRL 1.20: kernels/chunked_logprob.py and trainer/utils.py


def loss_rows(loss: str, tokens: int, width: int, vocabulary: int) -> int:
    """The tokens whose logits a chunked or fused loss holds at once."""
    if loss == "chunked":
        return min(tokens, TRL_TILE_ROWS)
    # Liger, ops/fused_linear_cross_entropy.py: a chunk of logits about as large as the hidden states.
    chunks = -(-vocabulary // width)
    return min(tokens, 1 << (-(-tokens // chunks) - 1).bit_length())
