# MNIST with each digit shared among 100 clients by a draw from Dirichlet(0.5), so that clients
# differ in both label mix and size. A lower alpha gives more skew.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source:
    format: idx
    files:
      train:
        - ../../shared/data/mnist/train-images-idx3-ubyte.gz
        - ../../shared/data/mnist/train-labels-idx1-ubyte.gz
      test:
        - ../../shared/data/mnist/t10k-images-idx3-ubyte.gz
        - ../../shared/data/mnist/t10k-labels-idx1-ubyte.gz
  features: {image: image}
  label: {column: label, type: class}
  client: {partition: dirichlet, count: 100, alpha: 0.5, min_examples: 10}
model: {name: mlp, hidden: [200, 200]}
central:
  epochs: 15
  batch_size: 128
  optimizer: {name: sgd, learning_rate: 0.05, momentum: 0.9}
  evaluate_on: test  # MNIST has no validation split.
federated:
  algorithm: fedavg
  rounds: 100
  clients_per_round: 10
  local_epochs: 1
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 2
  evaluate_on: test
