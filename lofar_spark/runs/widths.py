"""The widths that `lofar-train rank --per dimension` measured, as its ranking's notes hold them."""

from lofar_spark.runs.rankings import Provenance

WIDTHS_NOTE = "widths"
"""For each feature, how many of its gates stayed open, and how many it had."""


def needed_widths(provenance: Provenance) -> dict[str, float]:
    """The share of its width that each feature needs, for whichever label needs the most.

    It is empty unless the gates of every label have separated.
    """
    by_label = provenance.notes.values()
    if not by_label or not all(notes.get("gates_separated") for notes in by_label):
        return {}
    widths = [notes[WIDTHS_NOTE] for notes in by_label]
    return {
        feature: max(own[feature][0] / own[feature][1] for own in widths)
        for feature in widths[0]
        if all(feature in own for own in widths)
    }
