#!/usr/bin/env python3
"""Adds up the counts of each key, whose lines come together. It serves as a combiner too."""

import sys
from itertools import groupby

pairs = (line.split(b"\t") for line in sys.stdin.buffer)
for key, group in groupby(pairs, lambda pair: pair[0]):
    sys.stdout.buffer.write(b"%s\t%d\n" % (key, sum(int(count) for _, count in group)))
