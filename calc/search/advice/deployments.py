"""The cheapest deployments for a service's traffic: every card, split and format, each with its fewest replicas."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, floor, inf
from typing import Any

from calc.configs.exports.servers import launch_line
from calc.errors import InputError
from calc.estimation import estimate
from calc.hardware.gpus import Gpu, all_gpus, find_gpu
from calc.job import unmodelled
from calc.scenario import GPUS_PER_NODE, MAX_BATCH, MAX_GPUS, MEASURED_FIELDS, Scenario, is_set
from calc.search.advice.deployment_result import DeploymentAdvice, DeploymentOption
from calc.search.advice.result import Option
from calc.search.advice.serving import smaller_formats
from calc.search.advice.space import Changes, Effect, Rules, Space
from calc.search.advice.trials import SERVED_TOKENS, Trial
from calc.serving.assessment import Assessment
from calc.serving.engines import ENGINES, is_measured
from calc.serving.job import ServingJob
from calc.serving.memory import Memory, Spill
from calc.serving.resolving import measured_load, resolve
from calc.serving.result import InferenceResult
from calc.serving.steps import has_arithmetic
from calc.serving.traffic import Service
from calc.serving.traffic_wording import context_notes

_SHOWN = 4  # that leave the result alone, and as many that alter it
_MOST_SLOTS = 64  # to give llama.cpp
_ONE_GPU = {"tensor_parallel": 1, "pipeline_parallel": 1, "expert_parallel": 1}
_DECIDE_SPEED = {"gpu", *_ONE_GPU, "quantization", "kv_dtype"}


@dataclass(frozen=True)
class _Found:
    changes: Changes
    effect: Effect
    gpus: int
    hourly: float


def cheapest_deployments(given: Scenario, current: InferenceResult, rules: Rules) -> DeploymentAdvice:
    search = _Search(given, current, rules)
    options: list[DeploymentOption] = []
    for found in sorted(search.run(), key=lambda found: (found.hourly, found.effect, found.gpus)):
        peers = [option for option in options if option.alters_result == (found.effect > Effect.NONE)]
        if len(peers) < _SHOWN and (option := search.option(found.changes, found.effect))._trial.fits:
            options.append(option)
    closest = search.option(*search.closest[1:]) if search.closest and not options else None
    return DeploymentAdvice(options, closest, [], current, True, tuple(search.notes(options)), search.tried)


class _Search(Space):
    def __init__(self, given: Scenario, current: InferenceResult, rules: Rules) -> None:
        now = current.scenario
        super().__init__(given, now, rules)
        self._engine, self._clients = ENGINES[now.engine], now.batch * current.replicas
        self._measured_load = measured_load(given)
        self._has_experts = current.job.model.inventory.has_experts
        self._fixed_cards = bool(now.other_gpus or now.tensor_split)
        self._any_card = ("gpu" in rules.allowed or not is_set(given, "gpu")) and "gpu" not in rules.locked
        self.closest: tuple[float, Changes, Effect] | None = None  # by how many times it misses a target
        self.tried = 0

    def run(self) -> Iterator[_Found]:
        """For each card, the fewest GPUs as the model is, and with each format that needs fewer still."""
        rentable = [card for card in all_gpus().values() if card.usd_per_hour and card.half_tflops and card.traits.cuda]
        others = [card for card in rentable if card.id != self.gpu.id and self._any_card and not self._fixed_cards]
        for card in (self.gpu, *others):
            most = MAX_GPUS
            for format, effect in self._formats(card):
                best = None
                for split in self._splits(card):
                    fields = ({} if card is self.gpu else {"gpu": card.id}) | format | split
                    if found := self._fewest(self.changed(fields), effect, most):
                        best, most = found, found.gpus - 1
                if best:
                    yield best

    def _formats(self, card: Gpu) -> Iterator[tuple[Changes, Effect]]:
        yield {}, Effect.NONE
        smaller_cache = self._engine.pooled and has_arithmetic(card, "fp8") and self.now.output_tokens
        cache = {"kv_dtype": "fp8"} if smaller_cache and "kv_dtype" not in self.rules.locked else {}
        names = () if "quantization" in self.rules.locked else smaller_formats(self.now)
        names = tuple("nvfp4" if name == "awq" and has_arithmetic(card, "nvfp4") else name for name in names)
        # A smaller cache comes with smaller weights, or alone where they are in 8 bits or fewer already.
        formats = [cache] if self.now.quantization != "none" or not names else []
        formats += [{"quantization": name} | cache for name in names]
        for fields in filter(None, map(self.changed, formats)):
            if adapted := self.rules.adapt(fields) if self.rules.adapt else fields:
                yield adapted, Effect.NUMERICS

    def _splits(self, card: Gpu) -> list[Changes]:
        """The scenario's own first, and then from the smallest. A pipeline is for what one node can't hold."""
        shapes = [(1, stages, 1) for stages in (1, 2, 4, 8)]
        if self._engine.pooled:
            shapes = [(ranks, 1, 1) for ranks in (1, 2, 4, 8)] + [(GPUS_PER_NODE, stages, 1) for stages in (2, 4)]
        if self._engine.pooled and self._has_experts:
            shapes += [(8, 1, 8), (1, 1, 4), (1, 1, 8), (1, 1, 16)]
        if not card.peer_link and card is not self.gpu:  # it is alone in its machine, or its link is not on record
            return [self.changed(_ONE_GPU)] * self.rules.locked.isdisjoint(self.changed(_ONE_GPU))
        splits = [self.changed(dict(zip(_ONE_GPU, shape, strict=True))) for shape in shapes if not self._fixed_cards]
        return [{}, *(split for split in splits if split and not split.keys() & self.rules.locked)]

    def _settled(self, fields: Changes) -> Changes:
        """A measured point stays with the hardware and the format that it was measured on."""
        measured: Changes = {}
        if is_measured(self.now):
            moved = not _DECIDE_SPEED.isdisjoint(fields)
            measured = self.changed(dict.fromkeys(MEASURED_FIELDS)) if moved else self._measured_load
        changes = self.changed(self.settle_hardware(dict(fields)))
        if changes.keys() & _ONE_GPU:  # unless it is stated, the total follows the split
            changes["gpus"] = fields["gpus"]
        return changes and changes | measured

    def _fewest(self, fields: Changes, effect: Effect, most_gpus: int) -> _Found | None:
        run = self.now.model_copy(update=fields)
        replica = run.tensor_parallel * run.pipeline_parallel
        joined = max(run.expert_parallel // run.tensor_parallel, 1)
        counts = range(joined, most_gpus // replica + 1, joined)
        if "gpus" in self.rules.locked or run.other_gpus:
            own, uneven = divmod(run.gpus, replica)
            counts = range(own, own + (own in counts and not uneven))
        sized = self._service(fields | {"gpus": replica * joined}) if counts else None
        if not sized:
            return None
        service, batch = sized
        if not run.requests_per_second:  # every client must have its place in a cache
            counts = counts[max(ceil((self._clients / batch - counts[0]) / joined), 0) :]
        replicas = service.fewest_replicas(counts, self._clients) if counts else None

        def sized_for(count: int) -> Changes:
            own = batch if run.requests_per_second or "batch" in self.rules.locked else ceil(self._clients / count)
            return self._settled(fields | {"gpus": count * replica, "batch": own})

        if replicas is None:
            if counts and (not self.closest or self._miss(service, counts[-1]) < self.closest[0]):
                count = counts[-1] if len(counts) == 1 else self._nearly_idle(service, counts)
                self.closest = self._miss(service, counts[-1]), sized_for(count), effect
            return None
        price = service.job.usd_per_gpu_hour
        return _Found(
            sized_for(replicas), effect, replicas * replica, inf if price is None else price * replicas * replica
        )

    def _service(self, fields: Changes) -> tuple[Service, int] | None:
        """The smallest such deployment, and the most that its batch can be. None where it doesn't fit."""
        self.tried += 1
        is_fixed = "batch" in self.rules.locked or (self._engine.pooled and self.now.requests_per_second)
        batch = self.now.batch if is_fixed else 1
        with suppress(InputError):
            sized = self._sized(fields, batch)
            if not sized:
                return None
            deployment, memory, spill = sized
            if not is_fixed and not self._engine.pooled:
                batch = self._most_slots(fields)
                deployment, memory, spill = self._sized(fields, batch) or sized
            elif not is_fixed:
                batch = min(floor(memory.concurrency), MAX_BATCH)
                deployment = deployment.with_batch(batch)
            return Service(deployment, spill), batch
        return None

    def _sized(self, fields: Changes, batch: int) -> tuple[ServingJob, Memory, Spill] | None:
        """None where it doesn't fit, or won't start."""
        changes = self._measured_load | self._settled(fields) | {"batch": batch}
        found = Assessment(resolve(self.base.model_copy(update=changes)))
        return (found.job, found.memory, found.spill) if found.fits else None

    def _most_slots(self, fields: Changes) -> int:
        """Each slot's part of llama.cpp's cache follows their count, so each count is sized afresh."""
        return 1 + bisect_left(range(2, _MOST_SLOTS + 1), True, key=lambda slots: not self._sized(fields, slots))

    def _miss(self, service: Service, replicas: int) -> float:
        """How many times over its worst demand it is."""
        now, rate = self.now, self.now.requests_per_second
        point = service.point(service.expected, rate and rate / replicas, ceil(self._clients / replicas))
        return max(
            (rate or 0) / replicas / service.capacity(service.expected),
            point.first_token_p95_seconds / (now.max_first_token_seconds or inf),
            point.token_seconds * (now.min_tokens_per_second or 0),
        )

    def _nearly_idle(self, service: Service, counts: range) -> int:
        """Replicas past which more would gain little."""
        rate = self.now.requests_per_second
        enough = 4 * rate / service.capacity(service.expected) if rate else self._clients
        return next((count for count in counts if count >= enough), counts[-1])

    def option(self, changes: Changes, effect: Effect) -> DeploymentOption:
        result: Any = estimate(self.base.model_copy(update=changes | {"unmodelled": ()}))
        traffic, trial = result.traffic, Trial.of(changes, effect, result)
        trial.fits = trial.fits and traffic.meets_targets
        if traffic:
            tokens = traffic.requests_per_second * (result.scenario.output_tokens or result.scenario.input_tokens)
            usd = traffic.usd_per_million_tokens
            trial.seconds, trial.usd = SERVED_TOKENS / tokens, usd.expected if usd else inf
        plain = vars(Option.of(trial, self.now.unmodelled))
        return DeploymentOption(
            **plain,
            usd_per_month=traffic and traffic.usd_per_month,
            launch=launch_line(result.scenario, self.rules.reading),
        )

    def notes(self, options: list[DeploymentOption]) -> Iterator[str]:
        yield from unmodelled.sentences_on(self.now.unmodelled)
        if options:
            yield (
                "Each has the fewest replicas that meet the targets at our expected speeds, with no spare for peaks or "
                "failures. Costs within a third of each other are a tie: measure one replica of each."
            )
        if any(option.result.replicas > option.result.job.joined for option in options):
            yield "A launch line starts one server. Run as many as fill the GPUs, behind a load balancer."
        if any(option.changes.get("quantization") in ("awq", "nvfp4") for option in options):
            yield "awq and nvfp4 need a checkpoint that is already quantised: put its name in the launch line."
        if is_measured(self.now):
            yield "The measured point holds only for its own GPU, split and format. The others are predicted."
        if options:
            yield from (note.text for note in context_notes(options[0].result.job))
        if not self._any_card and "gpu" not in self.rules.locked:
            yield f"Only the {find_gpu(self.now.gpu).name} was tried. Allow gpu to try every card with a price."
