# Ranking on one machine:  lofar rank --config conf/local.yaml
# Every flag is a key, with `_` for `-`, and a flag beats the file. Defaults are commented out.
rank:
  input: data/impressions        # a file, a folder, a glob, a Delta table or database.table
  out: runs/local

  label:
    - click
    # A null leaves the row out for that label alone, which makes this conversion given a click.
    - cvr=if(click = 1, conversion, null)
    # - ctr=share(clicks, impressions)
    # - watch=amount(watch_seconds)

  # Columns that are not known when the prediction is made, such as other outcomes.
  exclude: [dwell_*]
  # features: [user_*, ad_id]    # default: all integer and string columns, and lists of them
  # dense: [age]                 # beside the floats and booleans
  # tables: conf/tables.yaml     # your embedding tables; their features are then the candidates
  # trust: [query_text]          # features to judge as they are, whatever the audit suspects

  # methods: joint               # or lofar, the paper's method alone, which is a few times as fast
  # base_score: click=p_click    # your model's probabilities; also ranks what to add to it

  # At most one of these. Without any, the time of the event is used if the log plainly has one.
  # time: event_time             # or none, for a random split
  # group: user_id
  # split: role

  # where: country = 'NO'
  # key: impression_id           # makes the sample independent of how the rows are stored
  # weight: sampling_weight      # for logs whose negatives were downsampled
  # sample: 1000000              # or all
  # sample_by: row               # or row_group, which reads only a part of a huge source
  # learn_from: all              # or sample, or a number of rows; where IDs are counted
  # seed: 0
  # held_out: 5000000   # the most rows that the source gives to validation, and to test
  # refresh: 1h         # how often your model learns again
  # label_delay: 2d     # how long a label takes to arrive, under refresh
  # shares: {fit: 0.64, score: 0.16, validation: 0.1, test: 0.1}

  # k: auto                      # an ID with fewer occurrences than this backs off
  # neighbors: frequency         # or id, for integer IDs whose order means something
  # aggregate: mean              # or median, or max
  # list_cap: -200               # each list's last 200 IDs, or without the minus its first
  # padding: 0                   # an ID that only fills lists to one length
  # columns:                     # the same for single columns; see docs/reference/inputs.md
  #   history: {separator: "^", cap: -50}
  # folds: 5                     # tighter errors on small data; not with time
