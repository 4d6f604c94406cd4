import asyncio

from cubenode.threads import uninterrupted


def test_work_ends_first_however_often_it_is_cancelled():
    async def scenario():
        may_end, order = asyncio.Event(), []

        async def work():
            await may_end.wait()
            order.append("work")

        caller = asyncio.create_task(uninterrupted(work()))
        caller.add_done_callback(lambda _: order.append("caller"))
        for _ in range(5):
            await asyncio.sleep(0)
            caller.cancel()
        may_end.set()
        await asyncio.wait([caller])
        return order, caller.cancelled()

    assert asyncio.run(scenario()) == (["work", "caller"], True)
