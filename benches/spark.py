"""The Spark applications that benches/spark.rs times. Each writes a digest of its rows to FILE.

spark.py FILE load          writes the tables
spark.py FILE small         one query that reads no table
spark.py FILE report N Q    the Nth application: Q queries, of six kinds in turn
"""

import hashlib
import json
import sys
from pathlib import Path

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


def rows_of(spark: SparkSession, task: str, *numbers: str) -> object:
    if task == "small":
        return spark.sql("SELECT id % 7, sum(id) FROM range(0, 100000, 1, 2) GROUP BY 1 ORDER BY 1").collect()
    if task == "load":
        for table, query in TABLES.items():
            spark.sql(query).write.parquet(f"/tables/{table}")
        return None
    for table in TABLES:
        spark.read.parquet(f"/tables/{table}").createOrReplaceTempView(table)
    first, count = map(int, numbers)
    return [spark.sql(QUERIES[n % len(QUERIES)].format(n=n)).collect() for n in range(first, first + count)]


def main(result: str, *task: str) -> None:
    spark = SparkSession.builder.getOrCreate()
    digest = hashlib.sha256(repr(rows_of(spark, *task)).encode()).hexdigest()
    spark.stop()
    Path(result).write_text(json.dumps(digest))


main(*sys.argv[1:])
