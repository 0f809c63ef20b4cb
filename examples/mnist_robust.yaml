# A fifth of the clients send their updates reversed and ten times as large. The median withstands
# them. To see the mean fail, add --set federated.aggregator=mean.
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
federated:
  algorithm: fedavg
  rounds: 30
  clients_per_round: 20  # Among 10, the faulty would be half or more in one round of 40.
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  faults: {type: scaled_updates, share: 0.2, scale: -10}
  aggregator: median
  rounds_per_eval: 1
  evaluate_on: test  # MNIST has no validation split.
