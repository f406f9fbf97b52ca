"""The ledger lets events wait, and must answer as if it had asked the allocator each time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calc.card.ledger import Ledger
from calc.record.vocabulary import EMPTY_CACHE, FREE, TEMPORARY
from calc.units import GIB, MIB

SIZES = st.one_of(st.integers(1, 2 * MIB), st.integers(MIB, 400 * MIB))
ACTIONS = st.lists(st.one_of(SIZES, SIZES, st.just("free"), st.just("empty")), max_size=60)


def answers(actions, expandable, *, asks_each_time):
    ledger, live, granted = Ledger(GIB, expandable=expandable, may_refuse=True), [], []
    for action in actions:
        if action == "empty":
            ledger.add(EMPTY_CACHE)
        elif action == "free":
            if live:
                ledger.add(FREE, live.pop(len(live) // 2))
        else:
            number = ledger.allocate(action, 0, 0, TEMPORARY)
            granted.append(number is not None)
            live += [] if number is None else [number]
        if asks_each_time:
            stats = ledger.stats()
            assert stats["requested_bytes"]["all"]["current"] == sum(ledger.sizes[number] for number in live)
            assert stats["allocated_bytes"]["all"]["current"] <= stats["reserved_bytes"]["all"]["current"] <= GIB
    return granted, ledger.stats()


@pytest.mark.parametrize("expandable", [False, True])
@given(ACTIONS)
def test_waiting_changes_no_answer(expandable, actions):
    assert answers(actions, expandable, asks_each_time=False) == answers(actions, expandable, asks_each_time=True)


def test_a_reset_leaves_the_whole_runs_peak():
    ledger = Ledger(GIB, expandable=False, may_refuse=True)
    ledger.add(FREE, ledger.allocate(100 * MIB, 0, 0, TEMPORARY))
    ledger.reset("peak")
    assert ledger.stats()["allocated_bytes"]["all"]["peak"] == 0 and ledger.peak("allocated_bytes") == 100 * MIB


def test_a_boundless_card_refuses_nothing():
    ledger = Ledger(GIB, expandable=False, may_refuse=False)
    assert ledger.allocate(3 * GIB, 0, 0, TEMPORARY) == 0 and ledger.peak("reserved_bytes") == 3 * GIB
