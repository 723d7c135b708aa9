"""Control variates, which take out of a sampled sum the noise that the whole source can show.

Counts give the covariance of a feature's effects with the label in all judging rows. Where the
sample has a higher one, its luck also flatters every gain that goes with those effects.
"""

from dataclasses import dataclass

import numpy as np

from lofar_spark.metrics import Floats, Outcomes, Singles

_MOST_NOISE = 0.5
"""A control is used if the source's variance is under this share of the sample's."""
_DISAGREEING_Z = 4.0
"""Past this, the sample and the counted rows differ by more than chance."""
_POSITIVES_FOR_EACH = 20


@dataclass(frozen=True)
class Controls:
    """`values` [control, row] are centred, and `excess` is by how much their means are too high.

    `noise` is the covariance of the errors in that excess which the source leaves.
    """

    values: Singles
    excess: Floats
    noise: Floats
    inverse: Floats

    @classmethod
    def of(
        cls, outcomes: Outcomes, effects: Floats, known: Floats, errors: Floats
    ) -> "Controls | None":
        """`effects` are [feature, row], best first, with their `known` covariances."""
        labels, rate = outcomes.positive, outcomes.positive_rate
        values = np.array([(labels - rate) * (own - outcomes.mean(own)) for own in effects])
        means, of_means = np.transpose(
            [(outcomes.mean(v), outcomes.standard_error(v)) for v in values]
        )
        is_useful = (errors > 0) & (np.square(errors) < _MOST_NOISE * np.square(of_means))
        is_useful &= np.abs(means - known) < _DISAGREEING_Z * of_means
        events = min(np.count_nonzero(labels), np.count_nonzero(labels != 1))
        if not len(used := np.flatnonzero(is_useful)[: events // _POSITIVES_FOR_EACH]):
            return None
        values = values[used] - means[used, None]
        weighted = values * (outcomes.weights / outcomes.total_weight)
        covariance = weighted @ weighted.T
        # Errors of the labels go together as the controls do, and those of rare IDs do not.
        scaled = errors[used] / covariance.diagonal() ** 0.5
        noise = covariance * np.outer(scaled, scaled) + np.diag(np.square(errors[used])) / 2
        inverse = np.linalg.inv(covariance + noise)
        return cls(values.astype(np.float32), (means - known)[used], noise, inverse)

    def packed(self) -> dict[str, np.ndarray]:
        return {name: own.ravel() for name, own in vars(self).items()}

    @classmethod
    def unpacked(cls, packed: dict[str, np.ndarray]) -> "Controls":
        count = len(excess := packed["excess"])
        values, noise, inverse = (
            packed[n].reshape(count, -1) for n in ("values", "noise", "inverse")
        )
        return cls(values, excess, noise, inverse)

    def mean_and_error(self, outcomes: Outcomes, values: Floats) -> tuple[float, float]:
        """The regression estimator of the mean of `values`, and its standard error."""
        mean, shares = outcomes.mean(values), outcomes.weights / outcomes.total_weight
        # The products are scaled up meanwhile, since they are summed in single precision.
        products = ((values - mean) * np.square(shares * len(shares))).astype(np.float32)
        slopes = self.inverse @ (self.values @ products) / len(shares) ** 2
        left = outcomes.standard_error(values - slopes.astype(np.float32) @ self.values)
        error = float(left**2 + slopes @ self.noise @ slopes) ** 0.5
        return mean - float(slopes @ self.excess), error
