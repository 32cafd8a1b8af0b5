"""The Spark applications that benches/spark.rs times. Each prints one line of JSON.

spark.py load          writes the tables
spark.py report N R    the Nth application: R rounds of three of the six queries
spark.py series N      N applications of one query, one after another
"""

import hashlib
import json
import os
import sys
import urllib.request
from typing import Any

from pyspark.sql import SparkSession

TABLES = {
    "sales": """SELECT id, pmod(hash(id), 200000) customer, pmod(hash(id, 1), 5000) product, pmod(hash(id, 2), 365) day,
        pmod(hash(id, 3), 9) + 1 units FROM range(0, 4000000, 1, 4)""",
    "customers": """SELECT id customer, concat('region ', id % 25) region, pmod(hash(id), 70) + 18 age
        FROM range(0, 200000, 1, 1)""",
    "products": """SELECT id product, concat('kind ', id % 40) kind, pmod(hash(id), 9900) + 100 cents
        FROM range(0, 5000, 1, 1)""",
}
QUERIES = [
    "SELECT region, sum(units) FROM sales JOIN customers USING (customer) WHERE day > {n} GROUP BY 1 ORDER BY 1",
    """SELECT kind, region, sum(units * cents) FROM sales JOIN products USING (product) JOIN customers USING (customer)
        WHERE age > 20 + {n} GROUP BY 1, 2 ORDER BY 1, 2""",
    """SELECT kind, count(DISTINCT customer) FROM sales JOIN products USING (product) WHERE units > {n} % 4
        GROUP BY 1 ORDER BY 1""",
    """SELECT /*+ MERGE(customers) */ age, max(day), count(*) FROM sales JOIN customers USING (customer)
        WHERE product > {n} GROUP BY 1 ORDER BY 1""",
    """SELECT * FROM (SELECT kind, product, rank() OVER (PARTITION BY kind ORDER BY sum(units) DESC, product) place
        FROM sales JOIN products USING (product) WHERE day <> {n} GROUP BY 1, 2) WHERE place < 4 ORDER BY 1, 3""",
    """SELECT region, count(*) FROM customers ANTI JOIN (SELECT customer FROM sales WHERE day < 30 + {n})
        USING (customer) GROUP BY 1 ORDER BY 1""",
]


def report(number: int, count: int) -> dict[str, Any]:
    spark = SparkSession.builder.getOrCreate()
    for table in TABLES:
        spark.read.parquet(f"/tables/{table}").createOrReplaceTempView(table)
    queries = [QUERIES[(number + step) % len(QUERIES)].format(n=number + step) for step in range(count)]
    rows = [spark.sql(query).collect() for query in queries]
    context: Any = spark.sparkContext
    executors = context._jsc.sc().statusStore().executorList(False)
    summaries = [executors.apply(index) for index in range(executors.size())]
    summary = {
        "id": context.applicationId,
        "rows": hashlib.sha256(repr(rows).encode()).hexdigest(),
        "registered_ms": min(it.addTime().getTime() for it in summaries if it.id() != "driver"),
    }
    spark.stop()
    return summary


def awaited(job: str) -> str:
    """The executor's JVM is free a moment after its driver has stopped."""
    url, token = os.environ["MITTEN_URL"], os.environ["MITTEN_TOKEN"]
    request = urllib.request.Request(f"{url}/v1/jobs/{job}?wait=60", headers={"Authorization": f"Bearer {token}"})
    urllib.request.urlopen(request).close()
    return job


def main(task: str, *numbers: str) -> object:
    if task == "report":
        return report(int(numbers[0]), 3 * int(numbers[1]))
    if task == "series":
        return [awaited(report(number, 1)["id"]) for number in range(int(numbers[0]))]
    spark = SparkSession.builder.getOrCreate()
    for table, query in TABLES.items():
        spark.sql(query).write.parquet(f"/tables/{table}")
    spark.stop()
    return None


print(json.dumps(main(*sys.argv[1:])))
