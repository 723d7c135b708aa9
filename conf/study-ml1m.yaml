# MovieLens-1M under the model and tuning of the other studies. benchmarks/joint_study.md has the results.
# conf/ml1m.yaml follows the ShuffleGate paper's own protocol instead.
#   python -m benchmarks.study conf/study-ml1m.yaml --input ml1m.parquet

rank:
  out: runs/study/ml1m
  label: label
  split: split
  sample: all
  # As an ID, a time in seconds is nearly a row's own. The model would only memorise it.
  exclude: [timestamp]
  trust: [genres]   # one ID for each combination, beside the list

model:
  dim: 8
  pooling: sum
  bottom: [32]
  top: [64, 32]
  cross_rank: 16
  patience: 2
  batch_size: 2048

train_rank:
  tuning_budgets: [21%, 42%]
  settings:
    bsn:
      - {penalty: 0.001}
      - {penalty: 0.001, learning_rate: 0.003}
    shufflegate:
      - {penalty: 0.001}
      - {penalty: 0.01}

retrain:
  budgets: [10%, 21%, 42%]
  repeats: 3
