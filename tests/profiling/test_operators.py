"""The arithmetic on the profiler's events."""

import random
from collections import Counter

import pytest

from edgekit.profiling.operators import Event, node_times, operator_times

END = Event("model_run", "", "", 0, 0)


def node(name, start, duration):
    return Event(f"{name}_kernel_time", name.rstrip("0123456789"), "CPUExecutionProvider", start, duration)


def test_a_cold_run_is_left_out():
    events = [node("Conv1", 0, 9000), node("Conv2", 9000, 1000), END]
    events += [node("Conv1", 20000, 10), node("Conv2", 20010, 30), END]
    nodes = node_times(events, [False, True])
    assert [(one.name, one.ms, one.share) for one in nodes] == [("Conv2", 0.03, 0.75), ("Conv1", 0.01, 0.25)]
    assert [(total.op, total.nodes, total.ms) for total in operator_times(nodes)] == [("Conv", 2, 0.04)]


def test_a_neighbour_that_takes_no_time_is_not_a_body():
    nodes = node_times([node("Shape", 5, 0), node("Conv", 5, 9), END], [True])
    assert [one.inside for one in nodes] == ["", ""]


def test_a_run_that_a_full_profiler_cut_short_is_left_out():
    assert node_times([node("Conv", 0, 9), END, node("Conv", 10, 1)], [False, True]) == ()


@pytest.mark.parametrize("seed", range(20))
def test_nested_bodies_count_once(seed):
    rng, events, own = random.Random(seed), [], Counter()

    def call(now, depth):
        start, op, cost = now, rng.choice(["Loop", "If", "Add", "Mul"][2 * (depth > 2) :]), rng.randint(1, 50)
        now += cost
        for _ in range(rng.randint(0, 4) * (op in ("Loop", "If"))):
            now = call(now, depth + 1)
        own[op] += cost / 1000
        events.append(node(op, start, now - start))
        return now

    now = 0
    for _ in range(6):
        now = call(now, 0)
    totals = operator_times(node_times([*events, END], [True]))
    assert {total.op: total.ms for total in totals} == pytest.approx(own)
