import asyncio
import threading
from pathlib import Path

import numpy as np
import pytest
from support import python

import gpuwire


@pytest.fixture(params=["auto", "tcp"])
def engines(request):
    with (
        gpuwire.TransferEngine(transport=request.param, name="ours") as ours,
        gpuwire.TransferEngine(name="peer") as peer,
    ):
        yield ours, peer


def any_index(random, shape):
    """Returns an index, and what NumPy needs to give the same: its array keeps its place."""
    items, has_array = [], False
    for length in shape:
        kind = random.integers(5)
        if kind == 0:
            items.append(int(random.integers(-length, length)))
        elif kind == 1 and not has_array:
            has_array = True
            chosen = random.permutation(length)[: random.integers(length + 1)]
            items.append([chosen, (chosen - length).astype(np.int8), chosen.tolist()][length % 3])
        else:
            ends = [random.choice([None, None, *range(-length - 2, length + 2)]) for _ in "ab"]
            items.append(slice(*ends, random.choice([None, 1, 2, -1, -3])))
        if random.integers(8) == 0:
            items.append(None)
    return tuple(items)


def index_one_by_one(array, items):
    axis = 0
    for item in items:
        array = array[(slice(None),) * axis + (item, ...)]
        axis += not isinstance(item, int)
    return array


def test_any_index_chooses_what_numpy_chooses(engines):
    random = np.random.default_rng(2)
    whole = random.integers(1, 1 << 30, (9, 7, 8, 6), np.int32)
    views = {
        "whole": whole,
        "view": whole[::-2, 1:].transpose(1, 0, 3, 2),
        "one": whole[1, 2, 3, 4, ...],
    }
    kept = engines[1].register(views)
    remote = engines[0].connect(engines[1].descriptor)
    assert [each.name for each in remote.registrations] == list(kept) == list(views)
    moved = 0
    for turn in range(1000):
        name = list(views)[turn % 2 if turn else 2]
        items = any_index(random, views[name].shape)
        expected = index_one_by_one(views[name], items)
        order = random.permutation(expected.ndim)
        expected, chosen = expected.transpose(order), remote[name][items].transpose(*order)
        assert (chosen.shape, chosen.dtype) == (expected.shape, "int32")
        if expected.size:
            ours = np.zeros(expected.shape, np.int32)
            assert remote.read(engines[0].register(ours), chosen).wait(10)
            np.testing.assert_array_equal(ours, expected)
            moved += 1
    assert moved > 80


def test_lists_of_selections_make_one_request_with_a_signal(engines):
    joint, flag = np.zeros((6, 2, 4), np.float16), np.zeros(2, np.uint64)
    kept = engines[1].register({"k": joint[:, 0], "v": joint[:, 1], "flag": flag})
    source = np.arange(8, dtype=np.float16).reshape(2, 4) + 1
    ours = engines[0].register(source)
    with engines[0].connect(engines[1].descriptor) as remote:
        assert "k" in remote and "q" not in remote
        remote.write(
            [ours, ours[..., ::-1]],
            [remote["k"][[5, 0]], remote["v"][2:4]],
            signal=(remote.registrations[2], 8, 77),
        ).wait(10)
    expected = np.zeros_like(joint)
    expected[[5, 0], 0], expected[2:4, 1] = source, source[:, ::-1]
    np.testing.assert_array_equal(joint, expected)
    assert (flag.tolist(), kept["v"].name) == ([0, 77], "v")


def test_mistakes_are_named(engines):
    kept = engines[1].register({"weight": np.ones((4, 6), np.float32), "big": np.ones(4, ">f4")})
    remote = engines[0].connect(engines[1].descriptor)
    ours = engines[0].register(np.zeros((4, 6), np.float32))
    with pytest.raises(KeyError, match="weight"):
        remote["wieght"]
    for index in (4, [0, 4], (0, 0, 0), ([0], [1]), 1.5, True, [True], np.ones((1, 1), int), "a"):
        with pytest.raises(IndexError):
            ours[index]
    with pytest.raises(ValueError, match="each of the 2 axes"):
        ours.transpose(0, 0)
    with pytest.raises(TypeError, match="come first"):
        remote.read(remote["weight"], ours)
    with pytest.raises(gpuwire.TransferError, match=r"\(6, 4\) of float32.*\(4, 6\) of float32"):
        remote.read(ours.transpose(), remote["weight"])
    with pytest.raises(gpuwire.TransferError, match="4 opaque bytes"):
        remote.read(ours[:, 0], remote["big"])
    with pytest.raises(gpuwire.Error, match="already has the name 'big'"):
        engines[1].register(np.ones(1), name=kept["big"].name)


def test_requests_and_notifications_can_be_awaited(engines):
    source, target = np.arange(1 << 22, dtype=np.int32), np.zeros(1 << 22, np.int32)
    ours, kept = engines[0].register(source), engines[1].register(target, name="x")
    remote = engines[0].connect(engines[1].descriptor)

    async def hear(count):
        return {(await engines[1].next_notification_async()).text for _ in range(count)}

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(hear(1), 0.01)
        heard = asyncio.ensure_future(hear(50))
        await asyncio.gather(
            *(remote.write(ours[i::50], remote["x"][i::50], notification=str(i)) for i in range(50))
        )
        assert await heard == {b"%d" % i for i in range(50)}
        np.testing.assert_array_equal(target, source)
        request = engines[0].session(ours, kept.descriptor).request()
        request.read(0, 4, source.nbytes - 4)
        await request
        assert source[0] == 1
        kept.close()
        with pytest.raises(gpuwire.TransferError, match=r"stale|ended"):
            await remote.read(ours, remote["x"])

    threads = threading.active_count()
    asyncio.run(asyncio.wait_for(main(), 60))
    assert threading.active_count() <= threads
    assert engines[0].peers["peer"].notifications_sent == 50
    assert engines[1].peers["ours"].notifications_received == 50


def test_loops_of_several_threads_share_an_engine(engines):
    remote = engines[0].connect(engines[1].descriptor)

    async def send():
        for _ in range(300):
            await remote.notify("a")

    senders = [threading.Thread(target=asyncio.run, args=[send()], daemon=True) for _ in range(3)]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join(30)
    assert engines[1].peers["ours"].notifications_received == 900


def test_closing_an_engine_ends_a_task_that_awaits_it():
    async def main():
        engine = gpuwire.TransferEngine()
        waiting = asyncio.ensure_future(engine.next_notification_async())
        await asyncio.sleep(0.01)
        engine.close()
        await asyncio.wait_for(waiting, 10)

    with pytest.raises(ValueError, match="the engine is closed"):
        asyncio.run(main())


def test_the_resharding_example_gives_the_whole_models_output():
    outcome = python(Path(__file__).parents[2] / "examples" / "reshard.py")
    assert outcome.returncode == 0, outcome.stderr
    assert "The output of 3 processes equals" in outcome.stdout
