"""What each allocation is. The card marks weights, gradients, states and workspaces, and the rest follows from when a
tensor is made, how long it lives and which operation made it.
"""

import re
from enum import Enum

import numpy as np

from calc.device.program import Part
from calc.record import vocabulary
from calc.record.vocabulary import BACKWARD, FORWARD, INFERENCE, LOADING, OPTIMIZER
from calc.recordings.allocations import NEVER, Array
from calc.recordings.format import PHASES
from calc.recordings.recording import Recording

_LOSS_OPERATIONS = re.compile(r"loss|cross_entropy|log_softmax|kl_div")
_LOSS_FUNCTIONS = re.compile(r"loss|cross_?entropy|log_softmax|kl_div|criterion", re.IGNORECASE)
# A function that is named for the loss may also make the batch.
_INPUTS = ("zeros", "ones", "full", "rand", "randn", "randint", "arange")
_COLLECTIVES = re.compile(r"all_?gather|reduce_scatter|all_?reduce|bucket|unshard|foreach_reduce", re.IGNORECASE)


class Role(Enum):
    WEIGHTS = "weights", Part.WEIGHTS
    GRADIENTS = "gradients", Part.GRADIENTS
    STATES = "optimizer states", Part.OPTIMIZER
    WORKSPACES = "cuBLAS workspaces", Part.TEMPORARY
    COMMUNICATION = "communication buffers", Part.COMMUNICATION
    LOSS = "the loss", Part.ACTIVATIONS
    LOSS_GRADIENT = "the loss's gradient", Part.TEMPORARY
    ACTIVATIONS = "activations", Part.ACTIVATIONS
    DATA = "data and buffers", Part.TEMPORARY
    FORWARD = "the forward pass's temporaries", Part.TEMPORARY
    INFERENCE = "activations without gradients", Part.ACTIVATIONS
    BACKWARD = "the backward pass's temporaries", Part.TEMPORARY
    UPDATE = "the optimizer's temporaries", Part.TEMPORARY
    KEPT = "tensors kept from earlier steps", Part.ACTIVATIONS

    def __init__(self, title: str, part: Part) -> None:
        self.title, self.part = title, part


ROLES = list(Role)
_OF_A_PASS = (Role.LOSS, Role.ACTIVATIONS, Role.FORWARD, Role.INFERENCE, Role.BACKWARD)


def roles_of(recording: Recording) -> Array:
    """For each allocation, a position in `ROLES`."""
    allocations, origins = recording.allocations, recording.contents.origins
    spans = recording.spans_at(allocations.births)
    phases = recording.span_phases[spans]

    def made_in(phase: str) -> Array:
        return phases == PHASES.index(phase)

    def made_by(operations: re.Pattern[str], functions: re.Pattern[str]) -> Array:
        matches = [bool(operations.search(item.operation) or functions.search(item.within)) for item in origins]
        return np.array(matches)[allocations.origins]

    is_of_loss = made_by(_LOSS_OPERATIONS, _LOSS_FUNCTIONS)
    is_of_loss &= ~np.array([origin.operation in _INPUTS for origin in origins])[allocations.origins]
    next_backward = _next_backward(recording)[spans]
    is_there_for_backward = (allocations.deaths >= next_backward) & (next_backward != NEVER)
    # The first that holds decides.
    conditions = [
        (Role.WEIGHTS, allocations.kinds == vocabulary.WEIGHT),
        (Role.GRADIENTS, allocations.kinds == vocabulary.GRADIENT),
        (Role.STATES, allocations.kinds == vocabulary.STATE),
        (Role.WORKSPACES, allocations.kinds == vocabulary.WORKSPACE),
        (Role.COMMUNICATION, made_by(_COLLECTIVES, _COLLECTIVES)),
        (Role.DATA, made_in(LOADING)),
        (Role.LOSS_GRADIENT, is_of_loss & made_in(BACKWARD)),
        (Role.LOSS, is_of_loss),
        (Role.ACTIVATIONS, (made_in(FORWARD) | made_in(INFERENCE)) & is_there_for_backward),
        (Role.ACTIVATIONS, made_in(FORWARD) & (next_backward == NEVER)),  # Its graph is dropped whole.
        (Role.DATA, made_in(OPTIMIZER) & is_there_for_backward),  # A second optimizer's span runs on to the next layer.
        (Role.FORWARD, made_in(FORWARD)),
        (Role.INFERENCE, made_in(INFERENCE)),
        (Role.BACKWARD, made_in(BACKWARD)),
    ]
    numbers = [np.int8(ROLES.index(role)) for role, _ in conditions]
    return np.select([holds for _, holds in conditions], numbers, np.int8(ROLES.index(Role.UPDATE)))


def seen_from(step: int, recording: Recording, numbers: Array, roles: Array) -> Array:
    """The roles of these allocations, where what an earlier step's passes have left is named for that."""
    is_older = recording.span_steps[recording.spans_at(recording.allocations.births[numbers])] < step
    is_of_a_pass = np.isin(roles[numbers], [ROLES.index(role) for role in _OF_A_PASS])
    return np.where(is_older & is_of_a_pass, ROLES.index(Role.KEPT), roles[numbers])


def _next_backward(recording: Recording) -> Array:
    """For each span, the first event of the backward pass that follows it, or NEVER."""
    starts = np.where(recording.span_phases == PHASES.index(BACKWARD), recording.span_edges[:-1], NEVER)
    return np.minimum.accumulate(starts[::-1])[::-1]
