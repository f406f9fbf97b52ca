"""A training scenario's result."""

from calc.job.building import job_of
from calc.scenario import Scenario
from calc.training.gpu_memory import fullest_gpu
from calc.training.rank import Rank
from calc.training.result import TrainingResult


def estimate_training(scenario: Scenario) -> TrainingResult:
    return TrainingResult(fullest_gpu(Rank(job_of(scenario))))
