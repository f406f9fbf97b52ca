"""A whole model on its way to one GPU: from_pretrained, then peft."""

from functools import lru_cache

from calc.device.playback import DEVICE_MAP, OLDER_STACK
from calc.device.program import EMPTY_CACHE, NOTHING, Buffer, Part, Routine, Writer, either, passing, routine
from calc.profiles.profile import Parameter
from calc.training.weights import ADDED_ROLES, Unit, Weights, scale_buffers, stored_bytes, weight_buffer


def load_whole(program: Writer, weights: Weights, itemsize: int, *, upcasts: bool) -> None:
    """`itemsize` is that of the dtype asked for."""
    # modeling_utils.py, caching_allocator_warmup: one block of the model's size, which the weights are then cut from.
    size = weights.total(lambda unit: _loaded_bytes(unit, itemsize, upcasts))
    warm_up = passing(Buffer("warm-up block", Part.TEMPORARY, size))
    if weights.embeddings.quantization == "none":
        # Without a device map the model is read on the host, and the Trainer moves it module by module.
        program.run(either(NOTHING, DEVICE_MAP, warm_up))
        for unit in program.each(weights.units):
            program.run(_arrival(unit))
    else:
        program.run(warm_up)
        # core_model_loading.py goes by the tensors' names, which puts the head first.
        for unit in program.each(((weights.head, 1), (weights.embeddings, 1), *weights.blocks)):
            program.run(_quantized_arrival(unit, itemsize, upcasts))
    if upcasts:
        for unit in program.each(weights.units):
            program.run(_upcast(unit, itemsize))
        program.run(either(EMPTY_CACHE, OLDER_STACK, NOTHING))
    for unit in program.each(weights.units):
        program.run(_adapters(unit))


def _from_checkpoint(unit: Unit) -> list[Parameter]:
    return [tensor for tensor in unit.tensors if tensor.role not in ADDED_ROLES]


def _as_loaded(tensor: Parameter, itemsize: int, upcasts: bool) -> Parameter:
    return tensor._replace(itemsize=itemsize) if upcasts and tensor.role != "buffer" else tensor


@lru_cache(maxsize=1024)
def _loaded_bytes(unit: Unit, itemsize: int, upcasts: bool) -> int:
    return sum(
        stored_bytes(_as_loaded(tensor, itemsize, upcasts), unit.quantization) for tensor in _from_checkpoint(unit)
    )


@lru_cache(maxsize=1024)
def _arrival(unit: Unit) -> Routine:
    return routine(tuple((weight_buffer(tensor, "none"), 1) for tensor in _from_checkpoint(unit)))


@lru_cache(maxsize=1024)
def _quantized_arrival(unit: Unit, itemsize: int, upcasts: bool) -> Routine:
    """Each matrix passes through the card at full width. In transformers 5.0, threads read them ahead."""
    in_turn, read, converted = [], [], []
    for tensor in sorted(_from_checkpoint(unit)):
        if tensor.state == "quantized":
            whole = Buffer(f"{tensor.name}, before quantising", Part.TEMPORARY, tensor.elements * itemsize)
            rest = [*_quantizing(tensor, unit.quantization), (whole, -1)]
        else:
            whole, rest = weight_buffer(_as_loaded(tensor, itemsize, upcasts), unit.quantization), []
        in_turn += [(whole, 1), *rest]
        read.append((whole, 1))
        converted += rest
    return either(routine(tuple(in_turn)), OLDER_STACK, routine((*read, *converted)))


def _quantizing(tensor: Parameter, quantization: str) -> list[tuple[Buffer, int]]:
    """bitsandbytes/functional.py. int8 works on an fp16 copy, and double quantisation on the fp32 scales."""
    size = {"bnb-int8": 2 * tensor.elements, "nf4-double": tensor.elements / 16}.get(quantization, 0)
    working = Buffer(f"{tensor.name}, while quantising", Part.TEMPORARY, size)
    kept = [*scale_buffers(tensor, quantization), weight_buffer(tensor, quantization)]
    return [(working, 1), *((buffer, 1) for buffer in kept), (working, -1)]


@lru_cache(maxsize=1024)
def _upcast(unit: Unit, itemsize: int) -> Routine:
    """peft's prepare_model_for_kbit_training. It leaves holes in the warm-up block, which is never released."""
    events = []
    for tensor in _from_checkpoint(unit):
        if tensor.state != "quantized" and (loaded := _as_loaded(tensor, itemsize, True)) != tensor:
            events += [(weight_buffer(tensor, unit.quantization), 1), (weight_buffer(loaded, unit.quantization), -1)]
    return routine(tuple(events))


@lru_cache(maxsize=1024)
def _adapters(unit: Unit) -> Routine:
    return routine(tuple((weight_buffer(tensor, "none"), 1) for tensor in unit.tensors if tensor.role in ADDED_ROLES))
