"""What `calc.advise` returns for a service with traffic."""

from collections.abc import Sequence
from dataclasses import dataclass

from calc.hardware.gpus import find_gpu
from calc.results.words import format_rate
from calc.search.advice.result import Advice, Option
from calc.serving.traffic_wording import first_title, load_text, user_rate
from calc.units import format_seconds, format_usd


@dataclass(frozen=True)
class DeploymentOption(Option):
    usd_per_month: float | None
    launch: str  # the command for one server


@dataclass(frozen=True)
class DeploymentAdvice(Advice):
    options: Sequence[DeploymentOption]  # type: ignore[assignment]

    def ranked_by(self, rank: str) -> "DeploymentAdvice":
        """The targets set the speed, so only the cost is left to rank by."""
        return self

    def _rows(self) -> list[dict[str, str]]:
        return deployment_rows(self)

    @property
    def headline(self) -> str:
        load = load_text(self.current.scenario, self.current.replicas)
        if not self.options:
            if self.closest:
                closest = f"{deployment_text(self.closest)}. {self.closest.result.headline}"
                return f"Nothing tried serves {load} within its targets. The closest is {closest}"
            return f"Nothing tried fits, so nothing serves {load}."
        best = self.options[0]
        cost = "" if best.usd_per_month is None else f", for {format_usd(best.usd_per_month)} a month"
        opening = "The cheapest" if self.current.certain else "Can't tell if it fits, but the cheapest"
        return f"{opening} way to serve {load} is {deployment_text(best)}{cost}."


def deployment_text(option: Option) -> str:
    run, replicas = option.scenario, option.result.replicas
    sizes = (("tensor", run.tensor_parallel), ("pipeline", run.pipeline_parallel), ("expert", run.expert_parallel))
    parts = [f"{replicas:,} replicas"] * (replicas > 1) + [f"{name} parallel {n}" for name, n in sizes if n > 1]
    parts += [run.quantization] * (run.quantization != "none") + [f"{run.kv_dtype} cache"] * (run.kv_dtype != "auto")
    return f"{run.gpus:,} x {find_gpu(run.gpu).name}" + f" ({', '.join(parts)})" * bool(parts)


def deployment_rows(advice: DeploymentAdvice) -> list[dict[str, str]]:
    """The table that the command and the page show."""
    rows = []
    for number, option in enumerate(advice.options, 1):
        traffic = option.result.traffic
        row = {
            "#": str(number),
            "Deployment": deployment_text(option),
            "A month": format_usd(option.usd_per_month),
            "Per million tokens": format_usd(option.usd),
            f"{first_title(option.scenario)}, 95%": format_seconds(traffic.first_token_p95_seconds.expected),
        }
        if rate := user_rate(traffic):
            row["Tokens a second"] = format_rate(rate.expected)
        row["Load"] = f"{traffic.requests_per_second / traffic.max_requests_per_second:.0%}"
        rows.append(row | {"Result": "altered" if option.alters_result else "the same"})
    return rows
