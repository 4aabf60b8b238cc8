"""The scheduler, on a clock that the test moves."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padserve.gateway.costs import Curve
from tests.gateway.simulation import Request, scheduler_of, simulate


def accelerator(elements):
    return 0.008 + 2e-6 * elements


def gpu(elements):
    """Up to 20,000 elements are done by the time that the kernels are all launched."""
    return max(0.012, 0.6e-6 * elements)


def one_core(elements):
    return 0.0005 + 3e-4 * elements


def with_requests(scheduler, *requests, now=0.0):
    for request in requests:
        scheduler.add(request, now)
    return scheduler


def test_a_lone_request_waits_for_company_and_no_longer():
    scheduler = with_requests(scheduler_of(8, 0.002, 2), lone := Request(5), now=1.0)
    assert (scheduler.due, scheduler.take(1.0019)) == (1.002, [])
    assert (scheduler.take(1.002), scheduler.due) == ([lone], None)


@pytest.mark.parametrize(
    ("count", "under_way", "max_size", "max_wait", "now", "could"),
    [
        (7, 0, 32, 0.002, 0.009, True),
        (7, 0, 32, 0.002, 0.011, False),
        (8, 0, 32, 0.002, 0, False),
        (31, 1, 32, 0.002, 0, True),
        (4, 1, 4, 0.002, 0, False),
        (1, 0, 32, 0, 0, False),
        (0, 0, 32, 0.002, 0, False),
    ],
)
def test_a_batch_with_room_could_gather_if_it_is_small_or_the_model_has_work(
    count, under_way, max_size, max_wait, now, could
):
    scheduler = scheduler_of(max_size, max_wait, 2)
    scheduler.slots.under_way = under_way
    for _ in range(count):
        scheduler.add(Request(5), 0)
    assert scheduler.could_gather(now) == could


def test_a_full_batch_goes_at_once():
    assert len(with_requests(scheduler_of(4, 10, 2), Request(5, rows=3), Request(5)).take(0)) == 2


def test_it_gathers_while_the_upstream_is_busy():
    scheduler = with_requests(scheduler_of(8, 0, 1), Request(5))
    scheduler.take(0)
    with_requests(scheduler, Request(5), Request(5), now=1)
    assert (scheduler.due, scheduler.take(5)) == (None, [])
    scheduler.slots.finish(5)
    assert len(scheduler.take(5)) == 2


def test_requests_that_leave_or_expire_are_not_sent():
    gone, old, new = Request(5), Request(5), Request(5)
    scheduler = with_requests(with_requests(scheduler_of(8, 0, 1), gone, old), new, now=2)
    scheduler.remove(gone)
    assert (scheduler.expire(1), scheduler.take(2)) == ([old], [new])


@pytest.mark.parametrize(("overhead", "lengths"), [(4000, [10, 10, 300]), (2, [10, 10])])
def test_it_groups_as_the_costs_suggest(overhead, lengths):
    scheduler = with_requests(scheduler_of(8, 0, 1), Request(10), Request(300), Request(10))
    scheduler.slots.costs.curve = Curve(overhead, 0)
    assert [request.length for request in scheduler.take(0)] == lengths


@pytest.mark.parametrize(("under_way", "taken"), [(0, 41), (1, 40)], ids=["idle", "busy"])
def test_a_long_request_is_left_for_a_later_batch_only_where_one_will_come(under_way, taken):
    scheduler = with_requests(scheduler_of(64, 0, 2), *[Request(50) for _ in range(40)], Request(500))
    scheduler.slots.costs.curve, scheduler.slots.under_way = Curve(30_000, 0), under_way
    assert len(scheduler.take(0)) == taken


@pytest.mark.parametrize("in_turn", [True, False, None], ids=["in turn", "side by side", "independently"])
def test_the_costs_are_learnt(in_turn):
    simulate(scheduler := scheduler_of(32, 0.002, 2), accelerator, 128, 2000, in_turn)
    assert scheduler.slots.costs.curve.of(0) == pytest.approx(4000, rel=0.1)


@pytest.mark.parametrize("in_turn", [True, False], ids=["in turn", "side by side"])
def test_a_floor_is_learnt_from_noisy_timings(in_turn):
    noise, scheduler = np.random.default_rng(0), scheduler_of(256, 0.002, 2)
    outcome = simulate(scheduler, lambda elements: gpu(elements) * noise.lognormal(0, 0.2), 1024, 40_000, in_turn)
    assert outcome.rate > 13_300, "a straight line through the same timings gives about 12,000"


@pytest.mark.parametrize("seed", range(4))
def test_a_straight_line_is_not_taken_for_a_floor(seed):
    noise, scheduler = np.random.default_rng(seed), scheduler_of(256, 0.002, 2)
    simulate(scheduler, lambda elements: accelerator(elements) * noise.lognormal(0, 0.05), 64, 8000)
    overhead, floor = scheduler.slots.costs.curve
    assert overhead == floor == pytest.approx(4000, rel=0.25)


@pytest.mark.parametrize(("least_seconds", "taken"), [(0, 20), (0.1, 22)])
def test_a_call_may_be_charged_more_than_its_timings_say(least_seconds, taken):
    simulate(scheduler := scheduler_of(32, 0, 2), lambda elements: 1e-4 + 1e-6 * elements, 64, 2000)
    costs, scheduler = scheduler.slots.costs, scheduler_of(32, 0, 2)
    scheduler.slots.costs, costs.least_seconds = costs, least_seconds
    with_requests(scheduler, *[Request(10) for _ in range(20)], Request(500), Request(500))
    assert len(scheduler.take(100)) == taken


def test_a_burst_after_a_quiet_time_has_large_batches_at_once():
    scheduler = scheduler_of(256, 0.002, 2)
    quiet = simulate(scheduler, gpu, 2, 200)
    assert max(map(len, quiet.batches)) == 2
    burst = simulate(scheduler, gpu, 1024, 4000, start=quiet.seconds)
    assert len(burst.batches) < 25


@pytest.mark.parametrize(("cost", "clients", "gain"), [(accelerator, 128, 15), (one_core, 32, 0.95)])
def test_on_the_fake_clock_it_gains_where_it_can_and_loses_nowhere(cost, clients, gain):
    batched, direct = (simulate(scheduler_of(size, 0.002, 2), cost, clients) for size in (32, 1))
    assert batched.rate >= gain * direct.rate


@pytest.mark.parametrize("cost", [accelerator, one_core])
def test_a_rare_length_does_not_starve(cost):
    lengths = itertools.chain([8] * 500, [512], itertools.repeat(8))
    outcome = simulate(scheduler_of(8, 0.002, 2), cost, 64, 2000, lengths=lengths)
    sent = [request.length for batch in outcome.batches for request in batch]
    assert sent.index(512) <= 500 + 10 * 8


@settings(max_examples=60)
@given(
    st.lists(st.builds(Request, st.integers(1, 500), st.integers(1, 6), st.sampled_from("ab")), max_size=40),
    st.sampled_from([(), (2, 6), (1, 8)]),
    st.sampled_from([None, Curve(0, 1), Curve(100, 100), Curve(0, 1e12)]),
    st.sampled_from([float("inf"), 600]),
)
def test_every_request_goes_once_in_a_batch_within_the_limits(requests, sizes, curve, max_elements):
    scheduler, sent = with_requests(scheduler_of(6, 0, 1, sizes), *requests), []
    scheduler.slots.costs.curve, scheduler.memory_elements = curve, max_elements
    while batch := scheduler.take(0):
        rows = sum(request.rows for request in batch)
        assert rows <= 6
        assert len({request.kind for request in batch}) == 1
        assert len(batch) == 1 or scheduler.limits.filled(rows) * batch[-1].length <= max_elements
        sent += batch
        scheduler.slots.finish(0)
    assert sorted(map(id, sent)) == sorted(map(id, requests))


@pytest.mark.parametrize("rare", [Request(500), Request(16, kind="other")], ids=["length", "kind"])
@pytest.mark.parametrize("max_wait", [0, 10])
def test_eight_batches_overtake_a_request_and_no_more(rare, max_wait):
    scheduler, batches = with_requests(scheduler_of(32, max_wait, 1), rare), []
    scheduler.slots.costs.curve = Curve(4000, 0)
    with_requests(scheduler, *(Request(16, rows=32) for _ in range(20)))
    while batch := scheduler.take(0):
        batches.append(batch)
        scheduler.slots.finish(0)
    assert batches.index([rare]) == (0 if rare.kind and not max_wait else 8)


def test_no_step_looks_at_every_kind():
    class Kind:
        hashed = 0

        def __hash__(self):
            Kind.hashed += 1
            return id(self)

    class Counted(Request):
        def __hash__(self):
            return hash(self.kind)

    def lookups_for_each(count):
        Kind.hashed, scheduler = (
            0,
            with_requests(scheduler_of(8, 0, 1), *(Counted(5, kind=Kind()) for _ in range(count))),
        )
        while scheduler.due is not None and scheduler.take(0):
            scheduler.expire(-1)
            scheduler.slots.finish(0)
        return Kind.hashed / count

    assert lookups_for_each(1000) < 1.1 * lookups_for_each(50)


def taken_one_by_one(scheduler):
    while batch := scheduler.take(0):
        yield batch
        scheduler.slots.finish(0)


def test_priority_orders_the_line_and_none_starves():
    last, second = Request(5, kind="none"), Request(5, kind=2, priority=2)
    urgent = [Request(5, kind=1, priority=1) for _ in range(20)]
    batches = list(taken_one_by_one(with_requests(scheduler_of(1, 0, 1), last, second, *urgent)))
    assert batches == [[request] for request in (*urgent[:8], last, *urgent[8:16], second, *urgent[16:])]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), max_size=20), st.sampled_from([(), (1, 4, 8)]))
def test_max_elements_counts_the_padded_lengths_of_both_axes(pictures, sizes):
    class Picture(Request):
        extents = ()

    requests = [Picture(height * width) for height, width in pictures]
    for request, extents in zip(requests, pictures, strict=True):
        request.extents = extents
    scheduler = with_requests(scheduler_of(8, 0, 1, sizes, max_elements=100), *requests)
    batches = list(taken_one_by_one(scheduler))
    for batch in batches:
        heights, widths = zip(*(request.extents for request in batch), strict=True)
        assert len(batch) == 1 or scheduler.limits.filled(len(batch)) * max(heights) * max(widths) <= 100
    assert sum(map(len, batches)) == len(requests)


@pytest.mark.parametrize(("in_turn", "held"), [(True, True), (None, False)], ids=["in turn", "independently"])
def test_a_batch_is_held_back_only_while_it_would_wait_upstream(in_turn, held):
    costs, now = (scheduler := scheduler_of(32, 0.002, 2)).slots.costs, 0.0
    for size in range(100, 4100, 200):
        first, second = costs.begin(now, size), costs.begin(now, size + 3000 * (size % 3))
        costs.end(first, now + accelerator(size), True)
        now += accelerator(second.elements) + (accelerator(size) if in_turn else 0)
        costs.end(second, now, True)
    costs.begin(now, 1000)
    scheduler.slots.under_way = 1
    scheduler.add(Request(5), now)
    assert scheduler.due - now == pytest.approx(0.008 if held else 0.002, rel=0.05)
    assert [scheduler.add(Request(5), now) for _ in range(16)] == [False] * 15 + [True]
    assert scheduler.due - now == pytest.approx(0.002), "a long line is not held back"
