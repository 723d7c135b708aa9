# Tables of the sizes that a production model of KuaiRand's service might have: 23.8 GB in all.
# The other features' tables are small, and are left to be estimated: rank with --features '*'.

tables:
  - {name: user, rows: 50_000_000, dim: 64, features: [user_id]}
  - {name: video, rows: 30_000_000, dim: 64, features: [video_id, seen_videos, clicked_videos, liked_videos]}
  - {name: author, rows: 8_000_000, dim: 64, features: [author_id, seen_authors, clicked_authors, liked_authors]}
  - {name: music, rows: 5_000_000, dim: 64, features: [music_id]}
