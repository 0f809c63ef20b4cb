# The lines of five plays, with each character a client. Characters of one name in different plays,
# such as "Messenger", are one client. There is no label, and so nothing to train: it only prepares.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source: {format: csv, files: [../../shared/data/shakespeare/plays/*.csv]}
  features: {dialogue: text}
  client: {column: character}
  filters: [{name: stage_directions, column: character, drop: "[stage direction]"}]
