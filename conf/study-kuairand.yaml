# Every ranking method on KuaiRand-Pure, split by time. benchmarks/study.md has the results, and says
# what the input file holds.
#   python -m benchmarks.study conf/study-kuairand.yaml --input kuairand_pure.parquet

rank:
  out: runs/study/kuairand
  label: [is_click, is_like]
  time: time_ms
  dense: [duration_ms, follow_user_num, fans_user_num, friend_user_num, register_days]
  # The other outcomes of the same impression.
  exclude: [long_view, is_follow, is_comment, is_forward, is_hate, is_profile_enter]

# Small enough to train a few hundred times on one core.
model:
  dim: 8
  pooling: sum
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
