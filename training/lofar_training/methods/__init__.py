"""Ranking methods that train the model. A new one is a file here and a line in `METHODS`."""

from lofar_training.methods.autofield import AutoField
from lofar_training.methods.base import Method
from lofar_training.methods.bsn import BinaryStochasticNeurons
from lofar_training.methods.lpfs import Lpfs
from lofar_training.methods.sfs import Sfs
from lofar_training.methods.shallow import Gbdt, Lasso, RandomForest, XgBoost
from lofar_training.methods.shark import Shark
from lofar_training.methods.shuffle import Shuffle
from lofar_training.methods.shufflegate import ShuffleGate

METHODS: dict[str, type[Method]] = {
    "shuffle": Shuffle,
    "bsn": BinaryStochasticNeurons,
    "shufflegate": ShuffleGate,
    "sfs": Sfs,
    "lpfs": Lpfs,
    "autofield": AutoField,
    "shark": Shark,
    "lasso": Lasso,
    "gbdt": Gbdt,
    "xgboost": XgBoost,
    "rf": RandomForest,
}
