# One pass in large batches, so that a CPU can train ten seeds on four million rows.

model:
  batch_size: 4096
  max_epochs: 1
