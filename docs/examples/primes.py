"""Counts the primes below 100,000, in a hundred calls that run in a pool."""

import math

import mitten


def count_primes(numbers: range) -> int:
    return sum(n > 1 and all(n % divisor for divisor in range(2, math.isqrt(n) + 1)) for n in numbers)


with mitten.Executor(name="primes") as pool:
    parts = [range(start, start + 1000) for start in range(0, 100_000, 1000)]
    print(sum(pool.map(count_primes, parts)), "primes")
