"""A training scenario's result."""

from calc.job.job import job_of
from calc.scenario import Scenario
from calc.training.result import TrainingResult
from calc.training.workings import Workings


def estimate_training(scenario: Scenario) -> TrainingResult:
    return TrainingResult(Workings(job_of(scenario)).fullest)
