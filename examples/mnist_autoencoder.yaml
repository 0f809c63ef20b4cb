# An autoencoder learns the digits 1 to 9, and finds the zeros by how badly it copies them.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source:
    format: idx
    files:
      train: [../../shared/data/mnist/train-*.gz]
      test: [../../shared/data/mnist/t10k-*.gz]
  features: {image: image}
  label: {column: label, type: binary, positive: [0]}  # Without one, there is no AUC.
  client: {partition: iid, count: 100}
model:
  name: autoencoder
  hidden: [256]  # For convolutions, add filters: [16, 32].
  code_size: 8
  normal_only: true
central:
  epochs: 5
  batch_size: 128
  optimizer: {name: adam, learning_rate: 0.002}
  evaluate_on: test  # MNIST has no validation split.
federated:
  algorithm: fedavg
  rounds: 30
  clients_per_round: 10
  batch_size: 50
  client_optimizer: {name: adam, learning_rate: 0.002}
  evaluate_on: test
