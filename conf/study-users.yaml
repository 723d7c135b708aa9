# Generated logs with a rare ID that has a strong effect, and a look-alike that has none.
#   python -m benchmarks.every_row_study conf/study-users.yaml

demo:
  out: runs/study/users
  rows: 2000000
  features: 24

rank:
  time: event_time

model:
  dim: 8
  pooling: mean
  bottom: [32]
  top: [64, 32]
  cross_rank: 16
  patience: 2
  batch_size: 2048

retrain:
  budgets: [10%]
  repeats: 3
