# Tiny Shakespeare, an example a line, dealt at random to 100 clients. Blank lines are not rows.
# There is no label, and so nothing to train: it only prepares.
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source: {format: text, files: [../../shared/data/shakespeare/input.txt]}
  features: {text: text}
  client: {partition: iid, count: 100}
