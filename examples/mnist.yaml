# MNIST dealt at random to 100 clients: the "2NN" experiment of McMahan et al. 2017.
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
  client: {partition: iid, count: 100}
model: {name: mlp, hidden: [200, 200]}
central:
  epochs: 15
  batch_size: 128
  optimizer: {name: sgd, learning_rate: 0.05, momentum: 0.9}
  evaluate_on: test  # MNIST has no validation split.
federated:
  algorithm: fedavg
  rounds: 87
  clients_per_round: 10
  local_epochs: 1
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 1
  evaluate_on: test
