# As a flight leaves New York: how many minutes late will it arrive? Each of some 3,600 aircraft is
# a client, with about 13 flights to train on: too few to learn from alone.
seed: 0
data:
  source: {format: csv, files: [flights.csv.gz]}
  features:
    dep_delay: numeric
    distance: numeric
    sched_dep_time: numeric
    sched_arr_time: numeric
    month: categorical
    origin: categorical
    carrier: categorical
  label: {column: arr_delay, type: number}
  client: {column: tailnum}
  split: {by: example}   # Given, so that the labels do not choose it.
model: {name: mlp, hidden: [32]}
# Rates, lengths and the cohort are given, so that the demo spends no time on a search for them.
central:
  steps: 2000
  batch_size: 256
  optimizer: {name: adam, learning_rate: 0.02, schedule: {name: cosine, over: 2000}}
federated:
  rounds: 300
  clients_per_round: 200
  batch_size: 16
  client_optimizer: {name: sgd, learning_rate: 0.05}
  server_optimizer:
    name: adam
    learning_rate: 0.02
    beta_1: 0.6
    schedule: {name: cosine, over: 300}
  # For each aircraft. The same run without this key goes to federated-plain.
  privacy: {epsilon: 1, delta: 1e-5}
  rounds_per_eval: 20
  rounds_per_checkpoint: 100
