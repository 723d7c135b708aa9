"""A run folder is bound to its input and to what makes its sample."""

from lofar_spark.config.rank import RankConfig, SampleSettings
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity, RunRecord
from lofar_spark.sources.conversion import reading_settings
from lofar_spark.sources.listing import Listing


def sample_id(config: RankConfig, identity: InputIdentity) -> str:
    return part_key(identity.fingerprint, _bound_settings(config))


def resumed(run: RunFolder, record: RunRecord, config: RankConfig, listing: Listing) -> RankConfig:
    """Checks all that needs no Spark, and keeps a Delta table at the version that was sampled."""
    check_same_settings(run, record, config)
    if listing.files:
        check_same_input(run, record, listing.identity)
    if config.table_version is not None:
        return config
    return config.model_copy(update={"table_version": record.input.version})


def check_same_settings(run: RunFolder, record: RunRecord, config: RankConfig) -> None:
    before, now = _bound_settings(record.config), _bound_settings(config)
    changes = [
        f"{name} was {before.get(name, 'not given')!r}, and is now {now.get(name, 'not given')!r}"
        for name in sorted({*before, *now})
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise _refusal(run, "; ".join(changes))


def check_same_input(run: RunFolder, record: RunRecord, identity: InputIdentity) -> None:
    before = record.input
    if before.fingerprint == identity.fingerprint:
        return
    if before.location != identity.location:
        raise _refusal(run, f"the input was {before.location}, and is now {identity.location}")
    if before.version != identity.version:
        raise _refusal(run, f"table_version was {before.version}, and is now {identity.version}")
    raise _refusal(run, f"the input, {before.location}, has changed since it was sampled")


def _bound_settings(config: RankConfig) -> dict[str, object]:
    # Defaults are left out, so that a later release can add a setting and keep old samples.
    settings = config.model_dump(include=set(SampleSettings.model_fields), exclude_defaults=True)
    return settings | {"label": sorted(config.label)} | reading_settings(config)


def _refusal(run: RunFolder, change: str) -> InputError:
    return InputError(
        f"{run} holds a run on other rows: {change}.\nRank into a new folder with --out."
    )
