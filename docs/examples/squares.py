"""A Spark application that adds up the squares of the numbers below 1,000."""

from pyspark.sql import SparkSession

spark = SparkSession.Builder().appName("squares").getOrCreate()
print("the sum is", spark.range(1000).selectExpr("sum(id * id)").collect()[0][0])
spark.stop()
