#!/usr/bin/env python3
"""A reducer that keeps the first line of each region. The job's comparator puts the best day first."""

import sys
from itertools import groupby

for _, lines in groupby(sys.stdin, lambda line: line.split("\t")[0]):
    print(next(lines), end="")
