import numpy as np
import pytest
from sklearn import metrics

from lofar_spark.metrics import Outcomes, evaluate


@pytest.mark.parametrize("is_weighted", [False, True])
def test_metrics_equal_those_of_scikit_learn_with_ties(is_weighted):
    random = np.random.default_rng(0)
    predictions = random.integers(1, 30, 2000) / 32
    positive = random.random(2000) < predictions
    weights = random.uniform(0.1, 3, 2000) if is_weighted else np.ones(2000)
    quality = evaluate(predictions, Outcomes(positive, weights))
    for found, reference in [
        (quality.log_loss, metrics.log_loss),
        (quality.auc, metrics.roc_auc_score),
        (quality.average_precision, metrics.average_precision_score),
    ]:
        assert found == pytest.approx(reference(positive, predictions, sample_weight=weights))


def test_the_standard_error_of_plain_rows_is_the_usual_one():
    values = np.random.default_rng(0).normal(size=50)
    found = Outcomes(values > 0, np.ones(50)).standard_error(values)
    assert found == pytest.approx(values.std(ddof=1) / np.sqrt(50))
