# Will a flight arrive over 15 minutes late? Each of some 4,000 aircraft is a client, and the
# federated model is differentially private for any one of them: docs/privacy.md.
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/nycflights/nycflights.csv.gz]
  features:
    # The private run learns these within its epsilon.
    sched_dep_time: {type: integer, buckets: 12}
    carrier: categorical
    dest: categorical
    distance: {type: numeric, scale: log}
    # A public list costs nothing, and keeps its rare values.
    month: {type: categorical, vocabulary: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}
    origin: {type: categorical, vocabulary: [EWR, JFK, LGA]}
  label: {column: arr_delay, type: binary, above: 15}
  client: {column: tailnum}
  split: {by: example}   # Given, so that the labels do not choose it.
model: linear
central:
  epochs: 3
  batch_size: 512
  optimizer: {name: adam, learning_rate: 0.003}
federated:
  rounds: 200
  clients_per_round: 200
  batch_size: 32
  client_optimizer: {name: sgd, learning_rate: 0.3}
  privacy: {epsilon: 2}
  rounds_per_eval: 20
