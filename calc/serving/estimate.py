"""`calc.estimate` for inference."""

from calc.scenario import Scenario
from calc.serving.assessment import Assessment
from calc.serving.resolving import resolve
from calc.serving.result import InferenceResult
from calc.serving.traffic import Service


def estimate_inference(given: Scenario) -> InferenceResult:
    """Every `InputError` is raised here. The result works out the rest when it is asked."""
    job = resolve(given)
    assessment = Assessment(job)
    service = Service(job, assessment.spill) if job.load.input_tokens and assessment.runs else None
    # Weighing a doubt may ask accelerate for another device map, which can fail, so the conclusion is drawn now.
    return InferenceResult(assessment, assessment.conclude(), service)
