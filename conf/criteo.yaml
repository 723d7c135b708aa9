# Every ranking method on a TSV file in the layout of Criteo's Display Advertising Challenge.
#   python -m benchmarks.comparison conf/criteo.yaml --input criteo.tsv
# It is sized for a sample of some thousands of rows, and does not reproduce the ShuffleGate paper,
# which also ranks the 13 counts. Here they are the dense side.

rank:
  out: runs/comparison/criteo
  label: label
  column_names: [
    label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
    C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
    C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26,
  ]
  dense: [I*]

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
