# The size of the LO-FAR paper's study, on generated logs. It is meant for a GPU, and has not been
# run in full.
#   python -m benchmarks.study conf/study-paper.yaml

demo:
  out: runs/study/paper
  rows: 1000000
  features: 475

rank:
  time: none

model:
  pooling: mean
  top: [256, 128]
  cross_rank: 64
  batch_size: 1024

# Each method runs once for each of its settings. For each label, the one whose best features
# retrain to the lowest validation NE is kept.
train_rank:
  tuning_budgets: [100, 200]
  settings:
    shuffle:
      - {}
      - {recalibrate: true}
    bsn:
      - {penalty: 0.0001}
      - {penalty: 0.0001, start: 0.9}
      - {penalty: 0.0001, learning_rate: 0.003}
      - {penalty: 0.0001, learning_rate: 0.03}
      - {penalty: 0.0001, max_epochs: 2}
      - {penalty: 0.00003}
    shufflegate:
      - {penalty: 0.0001}
      - {penalty: 0.0001, max_epochs: 2}
      - {penalty: 0.00003}
      - {penalty: 0.0003}

retrain:
  budgets: [100, 200, 300, 400]
  repeats: 3
