# The whole protocol on small generated logs, with one seed and two budgets. `make study` runs it.

demo:
  out: runs/study/small
  rows: 200000
  features: 40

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

train_rank:
  methods: [shuffle, bsn, shufflegate]

retrain:
  budgets: [21%, 42%]
