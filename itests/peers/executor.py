"""The Python package, as its users call it. Each argument names a check to run."""

import asyncio
import concurrent.futures as futures
import contextlib
import dataclasses
import functools
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from pathlib import Path
from unittest import TestCase, mock

import mitten

raises = TestCase().assertRaisesRegex
HERE = Path.cwd()


def until(holds):
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def gate(name, value=None):
    """Says that it has begun, and returns once the gate is open."""
    with open(HERE / f"{name}.began", "a") as note:
        print(os.getpid(), os.getppid(), file=note)
    until((HERE / name).exists)
    return value


def await_gate(name, times=1):
    """Returns the process of the last call that has come to it, and that one's parent."""
    note = HERE / f"{name}.began"
    until(lambda: note.exists() and note.read_text().count("\n") >= times)
    return [int(pid) for pid in note.read_text().split()[-2:]]


def calls():
    @dataclasses.dataclass
    class Tally:
        count: int

        def __call__(self, step):
            self.count += step
            return self

    with mitten.Executor(2, queue="default", name="calls") as pool:
        offset = 10
        assert pool.submit(lambda a, fn, self: a + fn + self + offset, 1, fn=2, self=3).result() == 16
        assert list(pool.map(pow, range(30_000), iter(lambda: 2, 0))) == [n * n for n in range(30_000)]
        assert list(pool.map(Tally(5), [1] * 50, chunksize=7)) == [Tally(6)] * 50
        assert list(pool.map(abs, [])) == list(pool.map(abs)) == []
        endless = pool.map(str, iter(int, 1), buffersize=3)
        assert [next(endless) for _ in range(9)] == ["0"] * 9
        many = [pool.submit(abs, -n) for n in range(3000)]
        assert sorted(future.result() for future in futures.as_completed(many)) == list(range(3000))
        assert [len(value) for value in pool.map(lambda value: value * 2, [bytes(7 << 20)] * 5)] == [14 << 20] * 5
        assert pool.submit(lambda: sys.executable).result() == sys.executable
        assert len(set(pool.map(lambda _: os.getpid(), range(200)))) <= 2

        async def in_loop():
            return await asyncio.gather(*(asyncio.get_running_loop().run_in_executor(pool, abs, -n) for n in range(5)))

        assert asyncio.run(in_loop()) == list(range(5))
        last = pool.submit(abs, -1)
    assert last.done() and pool.job.status()["state"] == "succeeded"
    for late in [lambda: pool.submit(abs, 1), lambda: pool.map(abs, [])]:
        with raises(RuntimeError, "after shutdown"):
            late()


def dask():
    import dask.bag

    with mitten.Executor() as pool:
        words = dask.bag.from_sequence(range(1000), npartitions=20).map(lambda n: (n % 3, os.environ["MITTEN_HOST"]))
        counts = words.pluck(0).frequencies().compute(scheduler=pool)
        assert sorted(counts) == [(0, 334), (1, 333), (2, 333)]
        with raises(ZeroDivisionError, "zero"):
            dask.delayed(divmod)(1, 0).compute(scheduler=pool)


def waiting():
    pool = mitten.Executor(1)
    list(pool.map(abs, range(2000)))
    # After quick calls, these go in one batch. Those behind the slow one are handed back.
    with pool._session._lock:
        slow, *behind = [pool.submit(gate, "slow", 1)] + [pool.submit((HERE / f"ran{n}").touch) for n in range(4)]
    await_gate("slow")
    assert slow.running() and not slow.cancel()
    until(behind[0].cancel)
    assert behind[0].cancel() and futures.wait(behind[:1]).done == {behind[0]}
    with raises(futures.TimeoutError, ""):
        slow.result(0.01)
    with raises(futures.TimeoutError, ""):
        next(pool.map(lambda name: (HERE / name).touch(), ["ran by map"], timeout=0.01))
    called_back = []
    slow.add_done_callback(lambda future: called_back.append(future.result()))
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in behind) and not slow.done()
    (HERE / "slow").touch()
    pool.shutdown()
    assert called_back == [1] and not list(HERE.glob("ran*"))


def errors():
    class Unbuildable(Exception):
        def __init__(self, one, other):
            super().__init__(one + other)

    def throw(error):
        raise error()

    def speak():
        print("naïve", end=" ")
        subprocess.run(["sh", "-c", "echo child >&2"], check=True)

    with mitten.Executor(1) as pool:
        error = pool.submit(throw, lambda: KeyError("k")).exception()
        assert type(error) is KeyError and ", in throw" in "".join(traceback.format_exception(None, error, None))
        assert pool.submit(sys.exit, 3).exception().code == 3
        for call, kind, words in [
            ((throw, lambda: Unbuildable("a", "b")), mitten.RemoteError, "Unbuildable: ab"),
            ((throw, lambda: ValueError(threading.Lock())), mitten.RemoteError, "ValueError: <unlocked"),
            ((id, threading.Lock()), pickle.PicklingError, "the call's arguments cannot be pickled"),
            ((functools.partial(id, threading.Lock()),), pickle.PicklingError, "the function cannot be pickled"),
            ((threading.Lock,), pickle.PicklingError, "the call's result cannot be pickled"),
            ((len, bytes(16 << 20)), mitten.ValueTooLarge, "arguments would take 16.0 MiB, and the limit is 15"),
            ((bytes, 16 << 20), mitten.ValueTooLarge, "result would take 16.0 MiB"),
            ((lambda: signal.raise_signal(signal.SIGSEGV),), mitten.CallKilled, "signal 11"),
            ((lambda: signal.raise_signal(signal.SIGKILL),), mitten.CallKilled, "signal 9"),
            ((lambda: os.killpg(0, signal.SIGKILL),), mitten.CallKilled, "SIGKILL|signal 9"),
        ]:
            with raises(kind, words):
                pool.submit(*call).result()
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            pool.submit(speak).result()
            assert (out.getvalue(), err.getvalue()) == ("naïve ", "child\n")
            waiting = pool.submit(lambda: print("early") or gate("late"))
            until(lambda: "early" in out.getvalue())
            (HERE / "late").touch()
            waiting.result()

        def note(n):
            with open(HERE / "notes", "a") as notes:
                print(n, file=notes)
            return os._exit(7) if n % 100 == 50 else n

        outcomes = [future.exception() for future in [pool.submit(note, n) for n in range(300)]]
        assert [n for n, error in enumerate(outcomes) if error] == [50, 150, 250] and "code 7" in str(outcomes[50])
        assert sorted(map(int, (HERE / "notes").read_text().split())) == list(range(300))
    with raises(OSError, "mine"), mitten.Executor() as pool:
        raise OSError("mine")
    assert "OSError: mine" in pool.job.wait(check=False)["failure"]["stderr_tail"]
    with raises(mitten.Refused, "nope"):
        mitten.Executor(queue="nope")
    with mitten.Executor() as pool:
        doomed = pool.submit(gate, "never")
        await_gate("never")
        pool.job.kill()
        with raises(futures.BrokenExecutor, "was killed"):
            doomed.result()
        with raises(futures.BrokenExecutor, "was killed"):
            pool.submit(abs, 1)


def environments():
    def leave_traces():
        os.left, was_there = "over", "xmlrpc" in sys.modules
        __import__("xmlrpc")
        return was_there, os.getppid()

    with mitten.Executor(1) as pool:
        was_there, worker = pool.submit(leave_traces).result()
    with mitten.Executor(1) as pool:
        assert not was_there and pool.submit(lambda: ("xmlrpc" in sys.modules, os.getppid())).result() == (True, worker)
        assert not pool.submit(lambda: hasattr(os, "left")).result()

    # Nothing is installed in this environment, not even cloudpickle.
    subprocess.run(f"{sys.executable} -m venv --without-pip env && tar -C env -czf env.tgz .", shell=True, check=True)
    (HERE / "own").mkdir()
    (HERE / "own/helper.py").write_text("def prefix():\n    import sys\n    return sys.prefix\n")
    sys.path.append(str(HERE / "own"))
    import helper

    sys.path.pop()
    with mitten.Executor(archives=["env.tgz"], files=[HERE / "own/helper.py", "own#data"], env={"A": "b"}) as pool:
        assert pool.submit(helper.prefix).result() not in (sys.prefix, sys.base_prefix)
        assert pool.submit(lambda: (os.environ["A"], "helper.py" in os.listdir("data"))).result() == ("b", True)
    with mitten.Executor() as pool, raises(ModuleNotFoundError, "'helper'.* send it in `files`"):
        pool.submit(helper.prefix).result()
    with mock.patch("sys.executable", "/no/such/python"), mitten.Executor() as pool:
        assert pool.submit(lambda: sys.executable).result().endswith("/python3")
    with mock.patch("sys.version_info", (3, 4)):
        pool = mitten.Executor()
    with raises(mitten.BrokenExecutor, r"is Python 3.\d+, and the caller has 3.4"):
        pool.submit(abs, 1).result()
    pool.shutdown()
    assert pool.job.status()["state"] == "failed"
    with raises(FileNotFoundError, "absent"):
        mitten.Executor(files=["absent"])


def room():
    running = lambda job: job.status()["progress"]["running"]  # noqa: E731
    with mitten.Executor(idle_s=0.2) as pool:
        calls = [pool.submit(gate, "wide") for _ in range(4)]
        await_gate("wide", 4)
        (HERE / "wide").touch()
        futures.wait(calls)
        until(lambda: running(pool.job) == 0)
        assert pool.submit(abs, -2).result() == 2
    script = (
        "import mitten, time; p = mitten.Executor(lease_s=2); f = p.submit(time.sleep, {}); print(p.job.id, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script.format(600)], stdout=subprocess.PIPE, text=True) as caller:
        job = mitten.Client().job(caller.stdout.readline().strip())
        until(lambda: running(job) == 1)
        caller.kill()
    with raises(mitten.JobFailed, "lease was not renewed"):
        job.wait()
    # A program that never shuts its executor down still waits for its calls.
    script = "import mitten; p = mitten.Executor(); p.submit(print, p.job.id)"
    mitten.Client().job(subprocess.check_output([sys.executable, "-c", script], text=True).strip()).wait()


def losses():
    """The test that runs this loses a worker and then the master, each while a call is at a gate."""
    with mitten.Executor(2) as pool:
        for name in ["worker", "master"]:
            results = pool.map(lambda n, name=name: gate(name, n) if n == 5000 else n, range(10_000))
            assert list(results) == list(range(10_000))
        assert [len((HERE / f"{name}.began").read_text().splitlines()) for name in ["worker", "master"]] == [2, 1]


def privacy():
    with mitten.Executor(pool=mitten.Client(url=os.environ["MITTEN_URL"], token=os.environ["ANN"])) as pool:
        url = f"{os.environ['MITTEN_URL']}/v1/jobs/{pool.job.id}/messages?wait=0"
        with raises(urllib.error.HTTPError, "403"):
            urllib.request.urlopen(
                urllib.request.Request(url, b"", {"Authorization": f"Bearer {os.environ['MITTEN_TOKEN']}"})
            )
        inner = lambda: mitten.Client().submit("true").wait()["user"]  # noqa: E731
        assert pool.submit(inner).result() == "ann"


def jobs():
    client = mitten.Client()
    (HERE / "words").write_text("one two")
    job = client.submit(["sh", "-c", "wc -w < words; echo $MITTEN_TASK_INDEX >&2"], tasks=2, files=["words"])
    assert job.wait()["exit_code"] == 0 and (job.logs(), job.logs(1, stream="stderr")) == ("2\n", "1\n")
    with raises(mitten.JobFailed, "task 0 exited with code 3\nwhy"):
        client.submit("echo why >&2; exit 3").wait()
    job = client.submit(["sleep", "600"])
    with raises(TimeoutError, job.id):
        job.wait(0.01)
    job.kill()
    assert client.job(job.id).wait(check=False)["state"] == "killed"
    with raises(mitten.Refused, "taks"):
        client.submit("true", taks=2)
    with raises(mitten.Unreachable, "127.0.0.1:9"):
        mitten.Client(url="http://127.0.0.1:9", token="t")


for check in sys.argv[1:]:
    globals()[check]()
