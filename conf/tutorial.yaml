# The settings of docs/guides/first-plan.md, which stay the same from week to week.

rank:
  input: demo/logs-200000x12-0
  label: click
  features: "*"             # rank all columns, and not only those under `tables`
  exclude: [conversion]     # not known when the model predicts
  segment: new=is_new_user  # NAME=CONDITION, for rows to watch
  tables:                   # or the path of a file; other features get estimated tables
    - {name: user, rows: 50_000_000, dim: 64, features: user_id}
    - {name: visitor, rows: 20_000_000, dim: 64, features: visitor_id}
