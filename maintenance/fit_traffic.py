"""`python -m maintenance.fit_traffic` fits the constants of calc.serving.rates to presets/measured/traffic.csv.

It prints them, and the errors with each model left out of the fit.
"""

from dataclasses import astuple, dataclass, fields
from statistics import median

import numpy as np

from calc.accuracy.serving import TRAFFIC_FIGURES, measured_runs
from calc.serving.memory import Spill
from calc.serving.rates import Case, Rates
from calc.serving.resolving import resolve
from calc.serving.traffic import Service

BOUNDS = {
    "bandwidth": (0.6, 0.93),  # a plain copy reaches about 93% of the datasheet
    "products": (0.5, 1.04),  # 1.04 is the card's best measured product
    "expert_products": (0.15, 1.0),  # no better than dense ones
    "kernel_seconds": (1e-6, 1e-5),  # a weight has up to three kernels, each of 1 to 3 us in a graph
    "launch_seconds": (1e-5, 6.7e-5),  # no slower than transformers, which launches every kernel from Python
    "narrow_gain": (0.3, 1.0),  # at most the datasheet's; activations must be quantised, and power runs out
    "sequence_seconds": (1e-6, 5e-5),  # from reading one row of logits to a pass of Python
    "request_seconds": (1e-3, 3e-2),  # a local HTTP call, and tokenising some thousand tokens
}
_OUTLIER = 0.1  # past this error, in logarithms, a run counts linearly


@dataclass(frozen=True)
class Run:
    model: str
    group: str
    service: Service
    measured: dict[str, float]

    def errors(self, rates: Rates) -> dict[str, float]:
        """Predicted over measured."""
        service = self.service
        point = service.point(service.scheduler(Case(rates)), *service.stated_load)
        predicted = {
            "token_seconds": point.token_seconds,
            "first_token_seconds": point.first_token_seconds,
            "output_tokens_per_second": point.requests_per_second * service.replicas * service.answer,
        }
        return {figure: predicted[figure] / value for figure, value in self.measured.items()}

    def weight(self, figure: str) -> float:
        """A first token counts less, and not at all where it is a wait for a slot, which says little of a step."""
        if figure != "first_token_seconds":
            return 1
        return 0.3 if self.service.load.batch <= self.service.slots else 0


def load_runs() -> list[Run]:
    return [
        Run(
            row["model"],
            row["group"],
            Service(resolve(scenario), Spill()),
            {figure: float(row[figure]) for figure in TRAFFIC_FIGURES if row[figure]},
        )
        for row, scenario, _ in measured_runs("traffic.csv")
    ]


def fit(runs: list[Run]) -> Rates:
    """Damped Gauss-Newton on the logarithms, from the middle of the bounds, with Huber's weights."""
    low, high = np.log([BOUNDS[field.name] for field in fields(Rates)]).T
    weights = np.array([run.weight(figure) for run in runs for figure in run.measured])

    def residuals(logs: np.ndarray) -> np.ndarray:
        rates = Rates(*np.exp(logs).tolist())
        return np.log([error for run in runs for error in run.errors(rates).values()])

    middle, width = (low + high) / 2, high - low
    logs = middle
    for _ in range(15):
        errors = residuals(logs)
        slopes = np.array([(residuals(logs + 0.02 * step) - errors) / 0.02 for step in np.eye(len(logs))]).T
        weighted = slopes.T * weights * np.minimum(1, _OUTLIER / np.maximum(abs(errors), 1e-9))
        pull = 0.02 / width**2  # towards the middle, for what the runs leave open
        gradient = weighted @ errors + pull * (logs - middle)
        free = ~(((logs <= low) & (gradient > 0)) | ((logs >= high) & (gradient < 0)))
        step = np.zeros(len(logs))
        step[free] = np.linalg.solve((weighted @ slopes + np.diag(pull))[np.ix_(free, free)], -gradient[free])
        logs = np.clip(logs + np.clip(step, -width / 4, width / 4), low, high)
    return Rates(*np.exp(logs).tolist())


def _print_errors(title: str, pairs: list[tuple[Run, Rates]]) -> None:
    cells = []
    for figure in TRAFFIC_FIGURES:
        errors = [abs(run.errors(rates)[figure] - 1) for run, rates in pairs if figure in run.measured]
        cells.append(f"{median(errors):.0%}" if errors else "")
    print(f"| {title} | {len(pairs)} | {' | '.join(cells)} |")


def main() -> None:
    runs = load_runs()
    print(f"FITTED = Rates({', '.join(f'{value:.3g}' for value in astuple(fit(runs)))})\n")
    print("| Left out | Runs | Time for a token | First token | Throughput |\n| --- | --- | --- | --- | --- |")
    without = {model: fit([run for run in runs if run.model != model]) for model in {run.model for run in runs}}
    for model in sorted(without):
        _print_errors(model, [(run, without[model]) for run in runs if run.model == model])
    for group in dict.fromkeys(run.group for run in runs):
        _print_errors(f"Each in turn: {group}", [(run, without[run.model]) for run in runs if run.group == group])


if __name__ == "__main__":
    main()
