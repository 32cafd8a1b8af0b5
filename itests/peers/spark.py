"""A Spark application that answers each line of Python on a Unix socket with its value, as JSON."""

import json
import os
import socket
import sys
import time

from pyspark import TaskContext  # noqa: F401
from pyspark.sql import SparkSession

# As many programs say. It must stay in the pool.
spark = SparkSession.builder.master("yarn").getOrCreate()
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


def leave_marks():
    spark.conf.set("spark.sql.ansi.doubleQuotedIdentifiers", "true")
    spark.range(3).cache().createOrReplaceGlobalTempView("view")
    spark.table("global_temp.view").count()
    spark.sql("CREATE DATABASE mine")
    spark.udf.register("own", lambda: "")
    sc.setLogLevel("ERROR")
    user = sc._jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser()
    credentials = user.getCredentials()
    credentials.addSecretKey(sc._jvm.org.apache.hadoop.io.Text("own"), b"secret")
    user.addCredentials(credentials)


def marks():
    user = sc._jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser()
    return [
        __import__("helper").WORD,
        sc._jvm.org.apache.spark.deploy.SparkHadoopUtil.get().conf().get("own"),
        spark.conf.get("spark.sql.ansi.doubleQuotedIdentifiers") == "true",
        spark.catalog.tableExists("global_temp.view"),
        spark.catalog.databaseExists("mine"),
        spark.catalog.functionExists("own"),
        user.getCredentials().getSecretKey(sc._jvm.org.apache.hadoop.io.Text("own")) is not None,
        sc._jvm.org.apache.logging.log4j.LogManager.getRootLogger().getLevel().toString(),
        sc._jsc.getPersistentRDDs().size(),
    ]


test = socket.socket(socket.AF_UNIX)
test.connect(sys.argv[1])
for line in test.makefile():
    if line == "fail\n":
        try:
            raise RuntimeError("as it was told")
        finally:
            spark.stop()
    try:
        answer = eval(line)
    except Exception as error:
        answer = {"error": str(error)}
    test.sendall(json.dumps(answer).encode() + b"\n")
spark.stop()
