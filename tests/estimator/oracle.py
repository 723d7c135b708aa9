"""LO-FAR in plain Python, step by step from its definition. It shares no code with the product."""

import functools
import math
import statistics
import struct
from collections import Counter, defaultdict, namedtuple

Row = namedtuple("Row", "ids label weight group sampling time", defaults=[1, None])
"""`weight` is the user's, and `sampling` undoes the favouring of positives."""
AGGREGATES = {"mean": statistics.fmean, "median": statistics.median, "max": max}
MIN_NEIGHBORS = 1024


def occurrences(row):
    return [v for v in row.ids or [] if v is not None] or [-1]


class Estimator:
    def __init__(self, rows, weighted=True):
        mean_weight = statistics.fmean(row.weight for row in rows)
        self.n, self.mass, self.positive_mass = Counter(), Counter(), Counter()
        for row in rows:
            weight = row.weight / mean_weight if weighted else 1
            for v in occurrences(row):
                self.n[v] += 1
                self.mass[v] += weight
                self.positive_mass[v] += weight * row.label
        self.prior = self.pooled(self.n)

    def pooled(self, ids):
        return sum(self.positive_mass[u] for u in ids) / sum(self.mass[u] for u in ids)

    def near_in_frequency(self, n, k):
        distances = sorted(abs(count - n) for count in self.n.values())
        radius = distances[min(k, len(distances)) - 1]
        return [u for u, count in self.n.items() if abs(count - n) <= radius]

    def near_in_value(self, v, k):
        return sorted(self.n, key=lambda u: (abs(u - v), u))[:k]

    def rate(self, n, mass, positive_mass, neighbors, k):
        if n >= k:
            s = positive_mass / mass
        else:
            s = (positive_mass + (k - n) * self.pooled(neighbors)) / (mass + k - n)
        m = max(n, k)
        return min(max(s, min(self.prior, 0.5 / m)), 1 - min(1 - self.prior, 0.5 / m))

    def rate_of(self, v, k, neighbors):
        n = self.n[v]
        near = self.near_in_value(v, k) if neighbors == "id" else self.near_in_frequency(n, k)
        return self.rate(n, self.mass[v], self.positive_mass[v], near, k)


def best_k(rows):
    plain, losses = Estimator(rows, weighted=False), {}
    for k in (2**power for power in range(2, 17)):
        terms = []
        for row in rows:
            for v, c in Counter(occurrences(row)).items():
                n, p = plain.n[v] - c, plain.positive_mass[v] - c * row.label
                terms.append(
                    c * loss(plain.rate(n, n, p, plain.near_in_frequency(n, k), k), row.label)
                )
        losses[k] = math.fsum(terms)
    return max(k for k in losses if losses[k] <= min(losses.values()) * (1 + 1e-12))


class WithBackground:
    """Counts from `fit` and background rows, and pools from `fit` occurrences alone."""

    def __init__(self, fit, background, unit):
        self.fit = [(v, row) for row in fit for v in occurrences(row)]
        self.n, self.p, self.mass, self.positive_mass = Counter(), Counter(), Counter(), Counter()
        for row in [*fit, *background]:
            for v in occurrences(row):
                self.n[v] += 1
                self.p[v] += row.label
                self.mass[v] += row.weight / unit
                self.positive_mass[v] += row.label * row.weight / unit
        self.known = {v for v, _ in self.fit}
        self.prior = self.positive_mass.total() / self.mass.total()
        self.plain_prior = self.p.total() / self.n.total()
        positives, whole = self.pool(self.known, lambda row: row.sampling)
        self.shift = logit(self.plain_prior) - logit(positives / whole)
        positives, whole = self.pool(self.known, full_weight)
        self.weighted_shift = logit(self.prior) - logit(positives / whole)

    def pool(self, ids, weight):
        rows = [row for v, row in self.fit if v in ids]
        return sum(weight(row) * row.label for row in rows), sum(map(weight, rows))

    def near_in_frequency(self, n, k):
        radius = sorted(abs(self.n[u] - n) for u in self.known)[: max(k, MIN_NEIGHBORS)][-1]
        return {u for u in self.known if abs(self.n[u] - n) <= radius}

    def rate(self, n, mass, positive_mass, pooled, prior, shift, k):
        b, m = max(k - n, 0), max(n, k)
        s = (positive_mass + b * shifted(pooled, shift)) / (mass + b)
        return shifted(min(max(s, min(prior, 0.5 / m)), 1 - min(1 - prior, 0.5 / m)), -shift)

    def rate_of(self, v, k, neighbors):
        near = self.near_in_frequency(self.n[v], k)
        if neighbors == "id":
            near = sorted(self.known, key=lambda u: (abs(u - v), u))[:k]
        positives, whole = self.pool(near, full_weight)
        own = self.n[v], self.mass[v], self.positive_mass[v]
        return self.rate(*own, positives / whole, self.prior, self.weighted_shift, k)

    def best_k(self, fit):
        alike = defaultdict(list)
        for v, row in self.fit:
            alike[v, row.label].append(row.sampling)

        @functools.cache
        def pool(n, k):
            near = self.near_in_frequency(n, k)
            return near, *self.pool(near, lambda row: row.sampling)

        def left_out_loss(v, c, y, k):
            n, p, weight = self.n[v] - c, self.p[v] - c * y, c * statistics.fmean(alike[v, y])
            near, positives, whole = pool(n, k)
            if v in near:
                positives, whole = positives - weight * y, whole - weight
            rate = self.rate(n, n, p, positives / whole, self.plain_prior, self.shift, k)
            return weight * loss(rate, y)

        cases = [(v, c, row.label) for row in fit for v, c in Counter(occurrences(row)).items()]
        losses = {
            2**power: math.fsum(left_out_loss(*case, 2**power) for case in cases)
            for power in range(2, 17)
        }
        margin = 2 * statistics.fmean(row.sampling for _, row in self.fit if row.label)
        return max(k for k in losses if losses[k] <= min(losses.values()) * (1 + 1e-12) + margin)


def best_k_by_time(fit, background, cut, aggregate):
    """The K that best predicts the `fit` rows from `cut` on, or None if that cannot be tried."""
    early, before = (
        [row._replace(weight=1) for row in rows if row.time < cut] for rows in (fit, background)
    )
    late = [row for row in fit if row.time >= cut]
    if not late or {row.label for row in early} != {0, 1}:
        return None
    rate_of = functools.cache(WithBackground(early, before, 1).rate_of)

    def late_loss(row, k):
        rates = [rate_of(v, k, "frequency") for v in occurrences(row)]
        return row.sampling * loss(AGGREGATES[aggregate](rates), row.label)

    losses = {k: math.fsum(late_loss(row, k) for row in late) for k in (2**i for i in range(2, 17))}
    margin = 0.5 * statistics.fmean(r.sampling for r in early for _ in occurrences(r) if r.label)
    return max(k for k in losses if losses[k] <= min(losses.values()) * (1 + 1e-12) + margin)


def logit(rate):
    return math.log(rate / (1 - rate))


def shifted(rate, shift):
    return 1 / (1 + math.exp(-logit(rate) - shift)) if 0 < rate < 1 else round(rate)


def full_weight(row):
    return row.weight * row.sampling


def loss(prediction, label):
    return -math.log(prediction if label else 1 - prediction)


def weighted_mean(values, rows):
    return sum(v * full_weight(r) for v, r in zip(values, rows, strict=True)) / sum(
        map(full_weight, rows)
    )


def ordering(predictions, rows):
    rounded = [struct.unpack("f", struct.pack("f", p))[0] for p in predictions]
    yes = [(p, full_weight(row)) for p, row in zip(rounded, rows, strict=True) if row.label]
    no = [(p, full_weight(row)) for p, row in zip(rounded, rows, strict=True) if not row.label]
    yes_mass, no_mass = sum(w for _, w in yes), sum(w for _, w in no)
    auc = sum(w * x * ((p > q) + (p == q) / 2) for p, w in yes for q, x in no) / yes_mass / no_mass
    precisions = (
        w * sum(x for q, x in yes if q >= p) / sum(x for q, x in yes + no if q >= p) for p, w in yes
    )
    return auc, sum(precisions) / yes_mass


def weight_error(fit, held_out, base, rate, entropy):
    variance = 0
    for rows in (fit, held_out):
        for label in (0, 1):
            weights = [full_weight(row) for row in rows if row.label == label]
            variance += sum(w**2 for w in weights) / sum(weights) ** 2 - 1 / len(weights)
    excess = weighted_mean([loss(base, row.label) for row in held_out], held_out) - entropy
    return (2 * variance * rate * (1 - rate) + min(100 * variance, 1) * excess) / entropy


def mean_user_weight(rows):
    return sum(map(full_weight, rows)) / sum(row.sampling for row in rows)


def score(fit, held_out, k, neighbors, aggregate, background=(), unit=None):
    times = sorted(row.time for row in fit if row.time is not None)
    fit, held_out, background = (
        [row for row in rows if row.label is not None] for rows in (fit, held_out, background)
    )
    if background or any(row.sampling != 1 for row in [*fit, *held_out]):
        estimator = WithBackground(fit, background, unit or mean_user_weight(fit))
        if k == "auto" and background and times:
            k = best_k_by_time(fit, background, times[len(times) * 4 // 5], aggregate) or k
        k = estimator.best_k(fit) if k == "auto" else k
    else:
        estimator = Estimator(fit)
        k = best_k(fit) if k == "auto" else k
    predictions = [
        AGGREGATES[aggregate]([estimator.rate_of(v, k, neighbors) for v in occurrences(row)])
        for row in held_out
    ]
    base = weighted_mean([row.label for row in fit], fit)
    rate = weighted_mean([row.label for row in held_out], held_out)
    entropy = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    losses = [loss(p, row.label) for p, row in zip(predictions, held_out, strict=True)]
    gains = [loss(base, row.label) - own for own, row in zip(losses, held_out, strict=True)]
    gain = weighted_mean(gains, held_out)

    sums = defaultdict(float)
    for index, (value, row) in enumerate(zip(gains, held_out, strict=True)):
        sums[index if row.group is None else row.group] += full_weight(row) * (value - gain)
    spread = sum(total**2 for total in sums.values()) * len(sums) / max(len(sums) - 1, 1)
    auc, average_precision = ordering(predictions, held_out)
    return {
        "k": k,
        "score": gain / entropy,
        "ne_se": math.hypot(
            math.sqrt(spread) / sum(map(full_weight, held_out)) / entropy,
            weight_error(fit, held_out, base, rate, entropy),
        ),
        "log_loss": weighted_mean(losses, held_out),
        "ne": weighted_mean(losses, held_out) / entropy,
        "auc": auc,
        "average_precision": average_precision,
    }


def profile(fit, background=()):
    lists = [[v for v in occurrences(row) if v != -1] for row in fit]
    counts = Counter(v for ids in lists for v in ids)
    rows_with = Counter(v for ids in lists for v in set(ids))
    total = sum(counts.values())
    elsewhere = {v for row in background if row.label is not None for v in occurrences(row)}
    single = [v for v, n in rows_with.items() if n == 1 and v not in elsewhere]
    return {
        "coverage": weighted_mean([bool(ids) for ids in lists], fit),
        "vocabulary": len(counts),
        "entropy": -sum(n / total * math.log(n / total) for n in counts.values()),
        "p99_length": sorted(map(len, lists))[math.ceil(0.99 * len(lists)) - 1],
        "single_row_share": len(single) / max(len(counts), 1),
    }
