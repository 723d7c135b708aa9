"""`lofar rank` for spark-submit, which sets the master and the resources.

spark-submit --master yarn jobs/rank.py INPUT --label click --out RUN
"""

import sys

from lofar_spark.cli.app import main

main(["rank", *sys.argv[1:]])
