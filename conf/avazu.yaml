# Every ranking method on a CSV file in the layout of Avazu's click-through rate contest.
#   python -m benchmarks.comparison conf/avazu.yaml --input avazu.csv
# It is sized for a sample of some thousands of rows, and does not reproduce the ShuffleGate paper.

rank:
  out: runs/comparison/avazu
  label: click
  exclude: [id, hour]

model:
  network: wide_deep
  dim: 8
  top: [32, 16]
  batch_size: 256

train_rank:
  methods: [shufflegate, autofield, lpfs, lasso, xgboost, rf, gbdt, bsn, sfs, shark, shuffle]

retrain:
  budgets: [50%]
  repeats: 3
