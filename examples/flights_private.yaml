# Will a flight arrive over 15 minutes late? Each of some 4,000 aircraft is a client, and the
# federated model is differentially private for any one of them: docs/privacy.md.
# Every vocabulary and boundary is given here, so the model takes none from the train split.
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/nycflights/nycflights.csv.gz]
  features:
    month: {type: categorical, vocabulary: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}
    sched_dep_time:
      type: integer
      boundaries: [659, 759, 859, 959, 1159, 1259, 1359, 1459, 1559, 1659, 1859, 2059]
    carrier:
      type: categorical
      vocabulary: ["9E", AA, AS, B6, DL, EV, F9, FL, HA, MQ, OO, UA, US, VX, WN, YV]
    origin: {type: categorical, vocabulary: [EWR, JFK, LGA]}
    dest: {type: categorical, hash_buckets: 128}
    distance: {type: numeric, scale: log, mean: 7, std: 1, missing_flag: false}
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
  privacy: {epsilon: 2, delta: 1e-5, clip: adaptive}
  rounds_per_eval: 20
