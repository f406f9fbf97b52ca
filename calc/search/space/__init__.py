"""What a search may change. Every sharding, split, format and count that any search tries is named in this package."""

from calc.scenario import Scenario
from calc.search.candidate import Candidate
from calc.search.space.axes import Rules, Space
from calc.search.space.serving import ServingSpace
from calc.search.space.training import TrainingSpace


def space_of(given: Scenario, current: Candidate, rules: Rules) -> Space:
    """`current` is `given` as it is."""
    if given.kind == "inference":
        return ServingSpace(given, current, rules)
    return TrainingSpace(given, current.result.scenario, rules, current)
