"""Trivial Python calls on two worker processes: by Mitten, by Ray and by `ProcessPoolExecutor`, in turns.

It needs Ray and the `mitten` package installed, and `mitten` on PATH. Ray probes the network as it starts, so run it
where there is none, on an otherwise idle machine:

    unshare -n sh -c 'ip link set lo up; python benches/python.py'
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

ROUNDS = 5
MEASURES = ["A lone call, in ms", "Calls submitted one by one, a second", "Calls of `map`, a second"]


def increment(n: int) -> int:
    return n + 1


def rate(count: int, run: Callable[[range], Iterable[int]]) -> float:
    start = time.perf_counter()
    results = list(run(range(count)))
    seconds = time.perf_counter() - start
    assert results == list(range(1, count + 1))
    return count / seconds


def measure(submit: Callable[[int], Any], gather: Callable[[list[Any]], list[int]]) -> list[float]:
    lone = [1e3 / rate(1, lambda _: gather([submit(0)])) for _ in range(400)]
    return [statistics.median(lone[100:]), rate(5000, lambda numbers: gather([submit(n) for n in numbers]))]


def of_executor(executor: Executor, map_calls: int) -> list[float]:
    with executor:
        figures = measure(lambda n: executor.submit(increment, n), lambda futures: [it.result() for it in futures])
        return [*figures, rate(map_calls, lambda numbers: executor.map(increment, numbers))]


def of_ray() -> list[float]:
    """Ray has no `map` of its own, so that row repeats its rate."""
    ray = importlib.import_module("ray")
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="error")
    lone, one_by_one = measure(ray.remote(increment).remote, ray.get)
    return [lone, one_by_one, one_by_one]


SIDES: dict[str, Callable[[], list[float]]] = {
    "Mitten": lambda: of_executor(importlib.import_module("mitten").Executor(2), 100_000),
    "Ray": of_ray,
    "ProcessPoolExecutor": lambda: of_executor(ProcessPoolExecutor(2), 5000),
}


def compare() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(MITTEN_HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_TMPDIR=home)
        subprocess.run(["mitten", "pool", "start", "--provider", "local"], check=True, stdout=sys.stderr)
        try:
            rounds = [
                [subprocess.check_output([sys.executable, __file__, side]) for side in SIDES] for _ in range(ROUNDS)
            ]
        finally:
            subprocess.run(["mitten", "pool", "stop", "--now"], check=True, stdout=sys.stderr)
    print(f"| Measure | {' | '.join(SIDES)} |\n|---|---|---|---|")
    for row, name in enumerate(MEASURES):
        cells, form = [], ",.0f" if row else ".2f"
        for side in zip(*rounds, strict=True):
            figures = sorted(json.loads(output.splitlines()[-1])[row] for output in side)
            cells.append(f"{statistics.median(figures):{form}} ({figures[0]:{form}} to {figures[-1]:{form}})")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(SIDES[sys.argv[1]]()))
    else:
        compare()
