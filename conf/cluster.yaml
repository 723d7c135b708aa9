# A weekly plan on a cluster. The submitter sets the master and the resources:
#
#   spark-submit ... jobs/plan.py --config conf/cluster.yaml \
#       --where "day >= '2026-01-05' AND day < '2026-01-12'" --out s3://ml/lofar/2026-01-12
#
# docs/guides/cluster.md has the rest of that command.
rank:
  input: ads.impressions           # a Delta table is read at one version, which run.json keeps
  out: s3://ml/lofar/latest        # every executor must be able to read and write here
  history: ml.feature_rankings     # a Delta table that collects all runs' rankings

  label:
    - click
    - cvr=if(click = 1, conversion, null)
  key: impression_id
  time: event_time
  tables: conf/tables.yaml

select:
  max_bytes: 50%

diff:
  fail_under: 0.7
