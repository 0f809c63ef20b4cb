# Flights from New York in 2013, read as published: will one arrive over 15 minutes late?
# Only what the timetable says is used. Each airline is a client.
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/nycflights/nycflights.csv.gz]
  features:
    month: categorical
    day: categorical
    sched_dep_time: {type: integer, buckets: 24}
    sched_arr_time: {type: integer, buckets: 24}
    carrier: categorical
    origin: categorical
    dest: categorical
    tailnum: {type: categorical, hash_buckets: 1024}
    distance: {type: numeric, scale: log}
  # Cancelled and diverted flights have no delay, and are filtered under missing_label.
  label: {column: arr_delay, type: binary, above: 15}
  client: {column: carrier}
model: {name: mlp, hidden: [128, 64], embedding_size: 4}
central:
  epochs: 3
  batch_size: 512
  optimizer: {name: adam, learning_rate: 0.003}
federated:
  algorithm: fedavg
  rounds: 20
  clients_per_round: 8
  batch_size: 128
  client_optimizer: {name: sgd, learning_rate: 0.3}
  rounds_per_eval: 5
