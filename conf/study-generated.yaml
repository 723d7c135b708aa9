# Every ranking method on generated logs, for clicks and conversions. benchmarks/study.md has the results.
#   python -m benchmarks.study conf/study-generated.yaml

demo:
  out: runs/study/generated
  rows: 300000
  features: 60

rank:
  time: none

# Small enough to train a few hundred times on one core.
model:
  dim: 8
  pooling: mean
  bottom: [32]
  top: [64, 32]
  cross_rank: 16
  patience: 2

# Each method runs once for each of its settings. For each label, the one whose best features
# retrain to the lowest validation NE is kept.
train_rank:
  tuning_budgets: [21%, 42%]
  settings:
    shuffle:
      - {}
      - {recalibrate: true}
    bsn:
      - {penalty: 0.001}
      - {penalty: 0.001, start: 0.9}
      - {penalty: 0.001, learning_rate: 0.003}
      - {penalty: 0.001, learning_rate: 0.03}
      - {penalty: 0.001, max_epochs: 2}
      - {penalty: 0.0003}
    shufflegate:
      - {penalty: 0.001}
      - {penalty: 0.001, max_epochs: 2}
      - {penalty: 0.0003}
      - {penalty: 0.003}

retrain:
  budgets: [21%, 42%, 63%, 84%]
  repeats: 3
