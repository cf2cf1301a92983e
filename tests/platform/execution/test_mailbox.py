import asyncio

from czsl_platform.execution.on_ray.mailbox import _MailboxActor


def test_no_reader_of_a_closed_queue_is_left_waiting_and_other_queues_go_on():
    async def close_one_queue():
        mailbox = _MailboxActor()
        waiting = asyncio.gather(*(mailbox.get("orders") for _ in range(3)))
        await asyncio.sleep(0)
        await mailbox.put("events", ("first", "second"))
        await mailbox.close("orders")
        assert await waiting == [None, None, None]
        await mailbox.put("orders", ("late",))
        assert [await mailbox.get("orders") for _ in range(2)] == [None, None]
        assert [await mailbox.get("events") for _ in range(2)] == ["first", "second"]

    asyncio.run(asyncio.wait_for(close_one_queue(), timeout=10))
