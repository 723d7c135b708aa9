# Settings of the commands that read a run. A flag beats the file.
#
#   lofar select RUN --config conf/decide.yaml
#   lofar report RUN --config conf/decide.yaml
#   lofar diff RUN_A RUN_B --config conf/decide.yaml

select:
  # One of these four.
  max_bytes: 50%          # or 40GB, 512MiB
  # budget: 200
  # max_loss: 0.05%       # the most that NE may rise
  # retain_gain: 0.99     # needs lofar-train retrain

  # shrink: true          # also cut tables' rows, width and precision
  # method: lofar         # any ranking in the run
  # tables: conf/tables.yaml
  # keep: [user_id, ad_id]
  # drop: ["legacy_*"]
  # previous: runs/last_week/selection.json

# These prices are placeholders: put in your own. One that you leave out shows as unknown.
costs:
  currency: USD
  refreshes: 52           # rankings, and trainings, in the period that you account for
  cpu_hour: 0.05          # one core busy for an hour, while ranking
  gpu_hour: 3.00          # one GPU held for an hour, while ranking
  train_hour: 3.00        # the machine that ran the retrains, for an hour
  train_scale: 1          # how many times longer your real training is than one on the sample
  store_gb: 0.01          # a GB of tables stored from one refresh to the next
  serve_gb: 1.00          # a GB of tables served from one refresh to the next, on all replicas
  serve_feature: 0        # one feature fetched and looked up over that time

diff:
  fail_under: 0.7         # exit status 4 if the Jaccard similarity of the two tops is lower
  # max_change: 10%       # exit status 4 if the selections' tables differ by more bytes
  # budget: 200           # the size of the top; by default that of the selection
