"""A run folder is bound to its input and to what makes its sample."""

from contextlib import suppress

from lofar_spark.config.rank import HELD_OUT_ROWS, RankConfig, SampleSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity, RunRecord
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.sources.conversion import reading_settings
from lofar_spark.sources.listing import Listing, list_input
from lofar_spark.storage import Location
from lofar_spark.store.reopening import input_changed, listing_as_sampled, other_rows
from lofar_spark.store.snapshot import Snapshot


def sample_id(config: RankConfig, identity: InputIdentity) -> str:
    return part_key(identity.fingerprint, _bound_settings(config))


def resolved(run: RunFolder, previous: RunRecord | None, config: RankConfig) -> RankConfig:
    """Fills in what was left unsaid: from the folder if it has a run, and else by default."""
    if previous is None:
        learn_from = config.learn_from or ("all" if config.sample_by == "row" else "sample")
        methods = config.methods or (JOINT,)
        is_searched = config.base_score or JOINT in methods
        held_out = config.held_out or (HELD_OUT_ROWS if is_searched else None)
        defaults = {"learn_from": learn_from, "methods": methods, "held_out": held_out}
        return config.model_copy(update=defaults)
    before, splits_otherwise = previous.config, config.group or config.split or config.folds
    remembered: dict[str, object] = {
        "learn_from": config.learn_from or _learn_from(before),
        "methods": config.methods or before.methods,
        "held_out": config.held_out or before.held_out,
        "sample": config.sample if "sample" in config.model_fields_set else before.sample,
        "time": config.time_column if config.time or splits_otherwise else before.time,
        "time_format": config.time_format or before.time_format,
        "key": config.key or (before.key if previous.audit.repeats else None),
    }
    if config.table_version is None:
        remembered["table_version"] = previous.input.version
    elif previous.input.version not in (None, config.table_version):
        was, now = previous.input.version, config.table_version
        raise other_rows(run, f"table_version was {was}, and is now {now}")
    # Once forgotten, a base score would pass for a dense input, and `incremental` go stale.
    if not config.base_score and INCREMENTAL in run.methods():
        remembered["base_score"] = previous.config.base_score
    config = config.model_copy(update=remembered)
    check_same_settings(run, previous, config)
    return config


def check_same_settings(run: RunFolder, record: RunRecord, config: RankConfig) -> None:
    before, now = _bound_settings(record.config), _bound_settings(config)
    changes = [
        f"{name} was {before.get(name, 'not given')!r}, and is now {now.get(name, 'not given')!r}"
        for name in sorted({*before, *now})
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise other_rows(run, "; ".join(changes))


def bound_input(
    run: RunFolder, previous: RunRecord | None, config: RankConfig
) -> tuple[Listing, Snapshot | None]:
    """The files that were sampled, whatever has been added or has expired since.

    Files that were written anew are refused, since the user must have meant to rank those.
    """
    if previous is None:
        # Whole files and row groups are chosen from a listing, which Python makes.
        needs_files = config.sample_by == "row_group" or isinstance(config.learn_from, int)
        return list_input(config, "direct" if needs_files else config.feeder), None
    snapshot = Snapshot.read(run, previous.sample_id)
    names = config.input, Location.parse(config.input).url
    if snapshot is None or snapshot.listing.name not in names:
        return listing_as_sampled(previous, config), None

    then, now = snapshot.listing.files, {}
    if then:
        # An input that is gone does no harm until something has to be read from it.
        with suppress(InputError, OSError):
            now = list_input(config).files
    shared = then.keys() & now.keys()
    if (now and not shared) or not all(then[path].is_same(now[path]) for path in shared):
        raise input_changed(run, previous)
    if added := [path for path in now if path not in then]:
        log.warning(
            "This run keeps the files that it was sampled from, and leaves out the newer %s. To "
            "rank those too, give a new folder with --out.",
            listed(added, 3),
        )
    return snapshot.listing, snapshot


def _learn_from(config: RankConfig) -> int | str:
    return config.learn_from or "sample"


def _bound_settings(config: RankConfig) -> dict[str, object]:
    # Defaults are left out, so that a later release can add a setting and keep old samples.
    settings = config.model_dump(include=set(SampleSettings.model_fields), exclude_defaults=True)
    settings |= {"label": sorted(config.label), "learn_from": _learn_from(config)}
    if config.segment:
        settings["segment"] = sorted(config.segment)
    return settings | reading_settings(config)
