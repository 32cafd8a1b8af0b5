"""A Spark application that answers each line of Python on a Unix socket with its value, as JSON."""

import json
import os
import socket
import sys
import time

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext


def on_executor(function):
    return sc.parallelize([0], 1).map(lambda _: function()).first()


def jvm():
    """The process id of an executor, which is the parent of Python's daemon."""

    def grandparent():
        with open(f"/proc/{os.getppid()}/stat") as stat:
            return int(stat.read().rsplit(")", 1)[1].split()[1])

    return on_executor(grandparent)


def sums(gate=None):
    """A shuffle, whose second half waits for a file. It must come to [1683, 1617, 1650]."""

    def wait(pair):
        if gate:
            open(f"{gate}.reached", "w").close()
        while gate and not os.path.exists(gate):
            time.sleep(0.02)
        return pair

    pairs = sc.parallelize(range(100), 4).map(lambda number: (number % 3, number))
    return [total for _, total in sorted(pairs.reduceByKey(lambda one, other: one + other, 3).map(wait).collect())]


test = socket.socket(socket.AF_UNIX)
test.connect(sys.argv[1])
for line in test.makefile():
    try:
        answer = eval(line)
    except Exception as error:
        answer = {"error": str(error)}
    test.sendall(json.dumps(answer).encode() + b"\n")
spark.stop()
