"""What a trace depends on. Everything else in a scenario is arithmetic on the profile."""

from typing import Any, Literal, NamedTuple

# Which fused attention kernels the card has. "cpu" applies none of CUDA's rules, to compare with a real CPU run.
Kernels = Literal["flash", "efficient", "cpu"]


class Graph(NamedTuple):
    weight_dtype: str = "fp32"
    autocast: str = "none"
    checkpointing: bool = False
    attention: str = "sdpa"
    kernels: Kernels = "efficient"
    loss: str = "standard"
    keep_outputs: bool = False
    reference_pass: bool = False
    lora_rank: int = 0  # 0 trains every weight
    lora_targets: str | tuple[str, ...] = ()
    lora_dropout: bool = False
    modules_to_save: tuple[str, ...] = ()
    adapter_dtype: str = "fp32"
    quantized_bits: int = 0
    kbit_upcast: bool = False
    quantize_experts: bool = False
    padding: bool = False
    expand_kv: bool = False
    use_cache: bool = False
    fused_kernels: bool = False
    # A forward pass with no gradients, and what it must give. For a token, it reads a prompt and decodes one step.
    evaluation: Literal["none", "loss", "logits", "token"] = "none"
    task: str = "language"  # the model's language-modelling head, of whichever kind, or a scenario's other task
    image_size: tuple[int, ...] = ()  # for a classifier of images: height and width
    images: bool = False  # for a vision-language model
    train_tower: bool = False
    distills: bool = False  # the loss is against a teacher's output
    dropout: bool = True
    saves_linear_inputs: bool = False  # even for frozen weights, as DeepSpeed's ZeRO-3 does
    framework: str = "transformers"
    tensor: int = 1
    sequence_parallel: bool = False  # a profile's length is then one rank's share of the residual stream
    context: int = 1
    context_kind: str = "all_gather"
    expert: int = 1
    expert_load: float = 1.0
    selective: bool = False
    fp8: bool = False

    @property
    def compute_dtype(self) -> str:
        return self.weight_dtype if self.autocast == "none" else self.autocast

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Graph":
        values: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in data.items()}
        return cls(**values)


class Regime(NamedTuple):
    """The shapes over which the model's code takes one path."""

    single_sequence: bool = False
    min_length: int = 1
    below_length: int | None = None
    chunked_experts: bool = False

    @classmethod
    def of(cls, batch: int, length: int, windows: tuple[int, ...], chunked_experts: bool = False) -> "Regime":
        reached = max((window for window in windows if window <= length), default=1)
        ahead = min((window for window in windows if window > length), default=None)
        return cls(batch == 1, reached, ahead, chunked_experts)


def profile_name(graph: Graph, regime: Regime) -> str:
    """Only what differs from the defaults, so that a new field renames no stored profile."""
    values, defaults = graph._asdict() | regime._asdict(), Graph._field_defaults | Regime._field_defaults
    return " ".join(["profile", *(f"{name}={value}" for name, value in values.items() if value != defaults[name])])
