import asyncio
import random

import numpy as np
import pytest

from padserve import Overloaded, TooLarge
from padserve.core.cache import MOST_CACHED_BYTES, BoundedCache
from padserve.service.budget import Budget, Claim, Share
from padserve.service.buffers import Buffers

MIB = 1 << 20


def claimed(budget, size):
    claim = Claim(budget)
    assert claim.try_resize(size)
    return claim


async def started(waiting):
    task = asyncio.ensure_future(waiting)
    await asyncio.sleep(0.01)
    return task


def test_a_large_request_is_not_passed_except_by_tiny_ones():
    async def scenario():
        budget = Budget(10 * MIB, 60)
        holder = claimed(budget, 4 * MIB)
        large = await started(Claim(budget).resize(9 * MIB, 0))
        assert not Claim(budget).try_resize(MIB)
        claimed(budget, 1000)
        holder.try_resize(0)
        await large
        assert budget.held == 9 * MIB + 1000
        with pytest.raises(TooLarge):
            await holder.resize(11 * MIB, 0)

    asyncio.run(scenario())


def test_when_all_wait_for_more_the_youngest_gives_way():
    async def scenario():
        budget = Budget(10 * MIB, 60)
        old, young = claimed(budget, 4 * MIB), claimed(budget, 4 * MIB)
        growing = await started(old.resize(8 * MIB, 4 * MIB))
        with pytest.raises(Overloaded):
            await young.resize(8 * MIB, 4 * MIB)
        young.try_resize(0)
        await growing
        assert budget.held == 8 * MIB

    asyncio.run(scenario())


def test_a_crowd_never_passes_the_limit_and_leaves_nothing_behind():
    budget, generator, served = Budget(100 * MIB, 600), random.Random(0), []

    async def client():
        claim, body = Claim(budget), generator.randrange(30 * MIB)
        try:
            for size in (budget.first_claim(body), body + generator.randrange(70 * MIB)):
                await claim.resize(size, min(body, claim.size))
                assert budget.held <= budget.limit
                await asyncio.sleep(0)
            served.append(body)
        finally:
            claim.try_resize(0)

    async def scenario():
        tasks = [asyncio.create_task(client()) for _ in range(400)]
        for task in generator.sample(tasks, 100):
            await asyncio.sleep(0)
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} <= {type(None), Overloaded, asyncio.CancelledError}

    asyncio.run(scenario())
    assert (budget.held, budget.waiting) == (0, 0)
    assert len(served) > 250


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    buffers = Buffers(100 * MIB)
    view = np.frombuffer(buffers.take(MIB)[10:], np.uint8)[5:].reshape(-1, 1)
    view[:] = 1
    buffers.take(MIB)[:] = bytes(MIB)
    assert view.all()
    del view
    assert buffers.take(MIB)[-1] == 1
    assert buffers.nbytes == 2 * MIB


def test_idle_buffers_give_way_to_the_limit():
    buffers = Buffers(10 * MIB)
    for size in range(1, 10):
        buffers.take(size * MIB)
        assert buffers.nbytes <= 10 * MIB
    buffers.expire(0)
    assert buffers.nbytes == 0


def test_large_claims_leave_room_for_smaller_ones():
    budget = Budget(1024 * MIB, 60)
    for size in (200 * MIB, 40 * MIB, 10 * MIB, MIB, 1000):
        assert Claim(budget).try_resize(size)
        while size > 1000 and Claim(budget).try_resize(size):
            pass
    assert budget.held > 1000 * MIB


def test_uploads_that_grow_in_steps_never_block_one_another():
    budget, generator = Budget(100 * MIB, 600), random.Random(0)

    async def upload(size):
        claim, goal = Claim(budget), budget.first_claim(size)
        for held in [*range(MIB, size, MIB), goal]:
            await claim.resize(held, claim.size, goal)
            assert budget.held <= budget.limit
            await asyncio.sleep(0)
        claim.release()

    async def scenario():
        await asyncio.wait_for(asyncio.gather(*(upload(generator.randrange(MIB, 45 * MIB)) for _ in range(60))), 60)

    asyncio.run(scenario())
    assert (budget.held, budget.waiting) == (0, 0)


def test_a_model_takes_no_more_than_it_leaves():
    budget, shares = Budget(96 * MIB, 60), [Share(), Share()]
    for share in shares:
        while True:
            claim = Claim(budget)
            claim.count_in(share)
            if not claim.try_resize(MIB):
                break
    assert [share.held for share in shares] == [48 * MIB, 24 * MIB]
    claimed(budget, 4 * MIB)


def test_a_cache_is_bounded_in_bytes():
    cache = BoundedCache(1000)
    for key in range(100):
        cache.remember(key, None, MOST_CACHED_BYTES // 4)
        assert key in cache
        assert len(cache) <= 4
    cache.remember("huge", None, MOST_CACHED_BYTES + 1)
    assert "huge" not in cache
