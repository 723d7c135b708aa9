"""`lofar plan` for spark-submit, which sets the master and the resources.

spark-submit --master yarn jobs/plan.py INPUT --label click --max-bytes 10% --out RUN --check

The training job is separate, so --check prepares its shards and prints its command.
"""

import sys

from lofar_spark.cli.app import main

main(["plan", *sys.argv[1:]])
