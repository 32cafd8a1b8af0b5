#!/usr/bin/env python3
"""Counts the words on standard input, and prints each with a tab and its count."""

import sys
from collections import Counter

counts: Counter[bytes] = Counter()
while lines := sys.stdin.buffer.readlines(1 << 20):
    counts.update(b"".join(lines).split())
sys.stdout.buffer.writelines(b"%s\t%d\n" % pair for pair in counts.items())
print(f"reporter:counter:words,read,{sum(counts.values())}", file=sys.stderr)
