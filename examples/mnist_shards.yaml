# MNIST sorted by label and dealt in two shards to each of 100 clients, so that most see only two
# digits: the non-IID "2NN" experiment of McMahan et al. 2017.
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
  client: {partition: shards, count: 100, shards_per_client: 2}
model: {name: mlp, hidden: [200, 200]}
central:
  epochs: 15
  batch_size: 128
  optimizer: {name: sgd, learning_rate: 0.05, momentum: 0.9}
  evaluate_on: test  # MNIST has no validation split.
federated:
  algorithm: fedavg
  rounds: 664
  clients_per_round: 10
  local_epochs: 1
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 4
  evaluate_on: test
