"""Baselines that fit a linear model or trees, and never see the network."""

from abc import abstractmethod
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from lofar_spark.errors import InputError, LofarError
from lofar_spark.metrics import Floats
from lofar_spark.runs.fingerprints import SHARD_INPUTS
from lofar_training.methods.base import Importances, Method
from lofar_training.methods.tabular import Encoding, tabular
from lofar_training.task import Task


class Shallow(Method):
    """Dense columns are inputs too, so a feature earns only what it adds to them.

    Every worker fits the same model: waiting for one could outlast NCCL's timeout.
    """

    inputs = SHARD_INPUTS
    needs_training = False
    precision: ClassVar[type] = np.float32

    encoding: Encoding = "rate"

    @abstractmethod
    def estimator(self, seed: int) -> Any: ...

    def importances(self, fitted: Any) -> Floats:
        return np.asarray(fitted.feature_importances_, np.float64)

    def score(self, task: Task) -> Importances:
        try:
            estimator = self.estimator(task.seed)
        except ImportError as error:
            raise LofarError(
                f"the shallow baselines need scikit-learn and XGBoost: {error}.\n"
                "Run: pip install scikit-learn xgboost-cpu"
            ) from None
        table = tabular(task, self.encoding)
        rows, outcomes = table.outcomes.expanded()
        labels, weights = outcomes.positive.astype(np.int8), outcomes.weights
        if len(np.unique(labels[weights > 0])) < 2:
            raise InputError(
                f"label {task.label!r} needs both classes in its score rows.\n"
                "Rank into a new folder with a larger --sample."
            )
        inputs: np.ndarray = table.inputs.astype(self.precision, copy=False)
        inputs = inputs if table.outcomes.is_binary else inputs[rows]
        estimator.fit(inputs, labels, sample_weight=weights / weights.mean())
        scores = self.importances(estimator)[: len(task.features)]
        unused = int((scores == 0).sum())
        warning = f"{unused} of {len(scores)} features score 0, and so rank last, by name."
        return Importances.of(task, torch.tensor(scores), warnings=(warning,) if unused > 1 else ())


class Lasso(Shallow):
    interaction_aware = False
    precision = np.float64  # In single precision it does not converge on large codes.

    alpha: PositiveFloat = 0.001

    def estimator(self, seed: int) -> Any:
        return import_module("sklearn.linear_model").Lasso(self.alpha, precompute=True)

    def importances(self, fitted: Any) -> Floats:
        return np.abs(np.asarray(fitted.coef_, np.float64))


class Gbdt(Shallow):
    trees: PositiveInt = 100

    def estimator(self, seed: int) -> Any:
        boosting = import_module("sklearn.ensemble").GradientBoostingClassifier
        return boosting(n_estimators=self.trees, max_depth=3, random_state=seed)


class XgBoost(Shallow):
    trees: PositiveInt = 10

    def estimator(self, seed: int) -> Any:
        return import_module("xgboost").XGBClassifier(n_estimators=self.trees, random_state=seed)


class RandomForest(Shallow):
    trees: PositiveInt = 10

    def estimator(self, seed: int) -> Any:
        forest = import_module("sklearn.ensemble").RandomForestClassifier
        return forest(n_estimators=self.trees, random_state=seed)
