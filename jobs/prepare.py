"""`lofar prepare` for spark-submit, which sets the master and the resources.

spark-submit --master yarn jobs/prepare.py RUN
"""

import sys

from lofar_spark.cli.app import main

main(["prepare", *sys.argv[1:]])
