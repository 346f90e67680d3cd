"""Who gets which unit. No Ray is needed."""

import asyncio
from types import SimpleNamespace

from mimoagent.rollout.ticket import Ticket
from mimoagent.runner.ray.backlog import Backlog, Request


def backlog_of(names, **limits):
    return Backlog([Request([SimpleNamespace(id=name)]) for name in names], **limits)


async def fill(backlog, held):
    """Takes units until the actor would have to wait."""
    while True:
        taking = asyncio.create_task(backlog.take(held.values()))
        await asyncio.sleep(0)
        if taking.cancel():
            return held
        held[taking.result().id] = taking.result()


async def test_an_actor_works_ahead_only_while_there_is_enough_for_the_others():
    backlog = backlog_of("abcdefgh", actors=2, workers=2, capacity=4)
    assert ["".join(await fill(backlog, {})) for _ in range(2)] == ["abcd", "ef"]


async def test_a_waiting_actor_gets_what_a_dead_one_held():
    backlog = backlog_of("a", actors=2, workers=1, capacity=1)
    held = await fill(backlog, {})
    taking = asyncio.create_task(backlog.take([]))
    await asyncio.sleep(0)
    assert backlog.put_back(list(held.values())) == []
    assert (await taking).id == "a"


async def test_a_deadly_unit_takes_no_other_along():
    backlog, given_up = backlog_of("abc", actors=1, workers=3, capacity=3), []
    while "a" in (held := await fill(backlog, {})):
        given_up += backlog.put_back(list(held.values()))
    assert [unit.id for unit in given_up] == ["a"]
    assert [*held, *await fill(backlog, {})] == ["b", "c"]


async def test_a_pools_groups_go_to_the_actor_with_the_fewest_rollouts():
    backlog, actors = Backlog(None, actors=2, workers=4, capacity=8), ([], [])

    async def employ(held):
        while True:
            held.append(await backlog.take(held))

    async def shares():
        for _ in range(20):
            await asyncio.sleep(0)
        return [[request.id for request in held] for held in actors]

    tasks = [asyncio.create_task(employ(held)) for held in actors]
    await shares()
    for number, size in enumerate([6, 2, 2, 4, 2, 2]):
        backlog.add(Request([SimpleNamespace(request=number)] * size, Ticket(size)))
    assert (await shares(), backlog.rollouts) == ([["0", "4"], ["1", "2", "3"]], 2)
    actors[1][2].ticket.unfinished = 1
    backlog.wake()
    assert await shares() == [["0", "4"], ["1", "2", "3", "5"]]
    for task in tasks:
        task.cancel()
