# A model's embedding tables, for --tables of `lofar rank` and `lofar select`.
# A table takes rows × dim × bytes_per_value bytes, and is freed only when all its features go.

tables:
  - name: user
    rows: 50_000_000
    dim: 64               # 16 if left out
    bytes_per_value: 2    # 4 if left out
    features: [user_id]
    fixed: [dim]          # what --shrink may not change, of rows, dim and bytes_per_value

  - name: ad              # three features look up the same rows
    rows: 8_000_000
    dim: 64
    pooling: mean         # sum if left out
    features: [ad_id, clicked_ads, hidden_ads]

  - name: country
    rows: 250
    features: [country]
