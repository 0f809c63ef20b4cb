# As a flight leaves New York: will it arrive over 15 minutes late? Each carrier is a client.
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
    dest: categorical
  label: {column: arr_delay, type: binary, above: 15}
  client: {column: carrier}
  split: {by: example, within: tailnum}   # the same rows as where aircraft are the clients
model: {name: mlp, hidden: [64, 32]}
central:
  epochs: 8
  batch_size: 256
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  rounds: 40
  clients_per_round: 4
  local_epochs: 1
  batch_size: 64
  client_optimizer: {name: sgd, learning_rate: 0.05}
  rounds_per_eval: 2
  train_alone: {steps: 3000}   # the report's baseline: each carrier on its own
