"""The search behind `--largest`, against needs whose answer is known by trying every value."""

import random

import pytest

from calc.dryrun.largest import Trial, largest

NEEDS = {
    "linear": (lambda value: 3000 + 71 * value, 4),
    "flat, then linear": (lambda value: max(9000, 5000 + 40 * value), 6),
    "quadratic": (lambda value: 2000 + value**2 // 3, 13),
    "fragmented": (lambda value: 3000 + 50 * value + random.Random(value).randrange(120), 6),
    "in stairs": (lambda value: 1000 + 4000 * (value // 50), 11),
}


def search(need, capacity, low=1, high=1024, measures_failures=True):
    tried = []

    def trial(value, helps_to_aim):
        tried.append(value)
        fits = need(value) <= capacity
        return Trial(fits, need(value) - capacity if fits or (helps_to_aim and measures_failures) else None)

    return largest(low, high, trial), tried


@pytest.mark.parametrize("shape", NEEDS)
@pytest.mark.parametrize("capacity", [12_000, 24_000, 40_000])
def test_the_answer_and_its_successor_are_tried_in_few_plays(shape, capacity):
    need, most_plays = NEEDS[shape]
    found, tried = search(need, capacity)
    assert need(found) <= capacity < need(found + 1) and {found, found + 1} <= set(tried)
    assert len(set(tried)) == len(tried) <= most_plays


def test_the_ends_of_the_range():
    need = NEEDS["linear"][0]
    assert search(need, 100) == (None, [1])
    assert search(need, 10**6, 8, 64) == (64, [8, 22, 64])
    assert search(need, 10**6, 5, 5) == (5, [5])


def test_it_ends_where_no_failure_is_measured():
    found, tried = search(NEEDS["flat, then linear"][0], 12_000, high=10**6, measures_failures=False)
    assert found == 175 and len(tried) < 25
