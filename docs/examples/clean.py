#!/usr/bin/env python3
"""Keeps the lines of one gzipped log that are not DEBUG, in an output file of its own."""

import gzip
import os
import sys
from pathlib import Path

source = Path(os.environ["MITTEN_INPUT"])
target = Path(os.environ["MITTEN_OUTPUT"], source.parent.name, source.stem)
target.parent.mkdir()
with gzip.open(sys.stdin.buffer) as lines, target.open("wb") as output:
    output.writelines(line for line in lines if b"DEBUG" not in line)
