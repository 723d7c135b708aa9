# Products offered to households, with each household's histories, under the model and tuning of the
# other studies. benchmarks/joint_study.md has the results.
#   python -m benchmarks.study conf/study-groceries.yaml --input groceries.parquet

rank:
  out: runs/study/groceries
  label: bought
  time: time
  exclude: [basket_id]

model:
  dim: 8
  pooling: mean
  bottom: [32]
  top: [64, 32]
  cross_rank: 16
  patience: 2

train_rank:
  tuning_budgets: [21%, 42%]
  settings:
    shuffle:
      - {}
      - {recalibrate: true}
    bsn:
      - {penalty: 0.001}
      - {penalty: 0.001, learning_rate: 0.003}
    shufflegate:
      - {penalty: 0.001}
      - {penalty: 0.003}

retrain:
  budgets: [10%, 21%, 42%]
  repeats: 3
