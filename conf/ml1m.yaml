# The ShuffleGate paper's comparison on MovieLens-1M. benchmarks/comparison.md has the results, and says
# how to make the input file.
#   python -m benchmarks.comparison conf/ml1m.yaml --input ml1m.parquet

rank:
  out: runs/comparison/ml1m
  label: label
  split: split
  sample: all
  features: [user_id, movie_id, timestamp, title, genres, gender, age, occupation, zip]
  trust: [genres]   # one ID for each combination, as published

# Every ID keeps its own row, as published. That lets the model memorise timestamps.
prepare:
  min_count: 1

model:
  network: wide_deep
  dim: 8
  top: [32, 16]
  batch_size: 256
  learning_rate: 0.001
  embedding_optimizer: adam
  embedding_learning_rate: 0.001
  max_epochs: 100
  checks_per_epoch: 1
  patience: 3

# A pass over the training rows is 3,125 steps. A gate learning rate of 0.001 gives the published
# schedules.
train_rank:
  methods: [shufflegate, autofield, lpfs, lasso, xgboost, rf, gbdt, bsn, sfs, shark, shuffle]
  settings:
    # The paper's alpha of 0.1, over 9 features and the label's entropy of 0.682.
    shufflegate: {steps: 9375, max_epochs: 3, learning_rate: 0.001, penalty: 0.0163}
    autofield: {steps: 3125, learning_rate: 0.001}
    lpfs: {steps: 3125, learning_rate: 0.001}
    bsn: {steps: 3125}
    lasso: {encoding: code}
    gbdt: {encoding: code}
    xgboost: {encoding: code}
    rf: {encoding: code}

retrain:
  budgets: [4]
