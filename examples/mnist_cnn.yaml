# MNIST dealt at random to 100 clients, and the convolutional network of McMahan et al. 2017.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source:
    format: idx
    files:
      train: [../../shared/data/mnist/train-*.gz]
      test: [../../shared/data/mnist/t10k-*.gz]
  features: {image: image}
  label: {column: label, type: class}
  client: {partition: iid, count: 100}
model: cnn
central:
  steps: 1875  # Two epochs.
  batch_size: 64
  optimizer: {name: adam, learning_rate: 0.002, schedule: {name: cosine, over: 1875}}
  evaluate_on: test  # MNIST has no validation split.
federated:
  algorithm: fedavg
  rounds: 10
  clients_per_round: 10
  batch_size: 20
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 5
  evaluate_on: test
