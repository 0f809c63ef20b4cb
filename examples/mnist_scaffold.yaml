# SCAFFOLD on clients that mostly see two digits each. To compare the rounds that it needs with
# those of federated averaging, add --set federated.algorithm=fedavg.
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
federated:
  rounds: 250
  clients_per_round: 10
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  algorithm: scaffold
  rounds_per_eval: 2
  rounds_per_checkpoint: 50  # Each holds the 100 clients' controls, 80 MB.
  evaluate_on: test  # MNIST has no validation split.
