"""Ranking methods that run on Spark. A new one is a file here and a line in `METHODS`."""

from lofar_spark.ranking.methods.base import Method
from lofar_spark.ranking.methods.coverage import Coverage
from lofar_spark.ranking.methods.joint import Incremental, Joint
from lofar_spark.ranking.methods.lofar import LoFar
from lofar_spark.runs.searches import INCREMENTAL, JOINT

METHODS: dict[str, Method] = {
    "lofar": LoFar(),
    "coverage": Coverage(),
    JOINT: Joint(),
    INCREMENTAL: Incremental(),
}
"""They run in this order, so the quick ones are stored before a search can fail."""
