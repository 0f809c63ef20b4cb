# The demo's private run: laid over flights.yaml, whose `federated` section this one replaces.
# Noise would drown 16 carriers, so here each of some 3,600 aircraft is a client. The rows of each
# split stay the same. Its epsilon also pays for the vocabularies and the scales.
data:
  client: {column: tailnum}
  features:
    dest: {type: categorical, hash_buckets: 128}   # Most have too few aircraft to be named.
federated:
  rounds: 30
  clients_per_round: 150
  batch_size: 16
  client_optimizer: {name: sgd, learning_rate: 0.3}
  server_optimizer: {name: sgd, learning_rate: 1.0, momentum: 0.8}
  privacy: {epsilon: 1, delta: 1e-5, clip: 0.3}
  rounds_per_eval: 5
