"""What `lofar demo` prints: how the rankings compare with the truth."""

from collections.abc import Sequence

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.searches import JOINT
from lofar_spark.sources.generated import USER_ID, VISITOR_ID, PlantedFeature
from lofar_spark.terminal import print_table

_PLANTED = {
    "signal": "Features with signal",
    "copy": "Copies of strong ones",
    "pair": "A pair that matters only together",
    "noise": "Noise",
    USER_ID: "A rare ID with a strong effect",
    VISITOR_ID: "One like it with none",
}


def show_against_truth(truth: Sequence[PlantedFeature], run: RunFolder) -> None:
    by_name = {feature.name: feature for feature in truth}

    def findings(method: str) -> list[str]:
        order = run.read_ranking(method).top("click", len(truth))
        ranks, seen = {kind: list[int]() for kind in _PLANTED}, dict[str, str]()
        for rank, feature in enumerate(map(by_name.__getitem__, order), start=1):
            # Nothing tells a copy from its original, so the copy is the one that comes later.
            is_copy = seen.setdefault(feature.origin, feature.name) != feature.name
            kind = "copy" if is_copy else by_name[feature.origin].kind
            ranks[feature.name if feature.name in _PLANTED else kind].append(rank)
        return [" to ".join(map(str, sorted({*own[:1], *own[-1:]}))) for own in ranks.values()]

    print("These logs are generated, so the truth is known. The ranks for 'click':")
    rows = zip(_PLANTED.values(), findings(JOINT), findings("lofar"), strict=True)
    print_table(["", f">{JOINT}", ">lofar"], list(rows))
    print()
