"""Downloads the connectors ahead of the tests, since two Sparks cannot do that at once."""

from lofar_spark.spark.session import Needs, spark_session

if __name__ == "__main__":
    with spark_session("local[1]", Needs(delta=True, s3=True)):
        print("The connectors for Delta and S3 are in Ivy's cache.")
