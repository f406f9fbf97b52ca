"""Why the libraries won't start a training run, whatever the memory."""

from collections.abc import Iterator

from calc.notes import Note
from calc.profiles.profile import Profile
from calc.training.frameworks import sharding_of
from calc.training.job import Job


def refusals_of(job: Job, profile: Profile) -> Iterator[Note]:
    yield from sharding_of(job.run).refusals(job.run)
