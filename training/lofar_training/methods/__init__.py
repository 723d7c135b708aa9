"""Ranking methods that train the model. A new one is a file here and a line in `METHODS`."""

from lofar_training.methods.base import Method
from lofar_training.methods.bsn import BinaryStochasticNeurons
from lofar_training.methods.shuffle import Shuffle
from lofar_training.methods.shufflegate import ShuffleGate

METHODS: dict[str, type[Method]] = {
    "shuffle": Shuffle,
    "bsn": BinaryStochasticNeurons,
    "shufflegate": ShuffleGate,
}
