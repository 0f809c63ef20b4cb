# A plainly trained cnn under every kind of attack. mnist_adversarial.yaml trains it to hold.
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
model: {name: cnn, filters: [16, 32], hidden: 128}
central:
  epochs: 1
  batch_size: 64
  optimizer: {name: adam, learning_rate: 0.002}
  evaluate_on: test  # MNIST has no validation split.
  robustness: &robustness
    examples: 1000
    attacks:
      - {name: fgsm, epsilon: 0.3}
      - {name: pgd, epsilon: 0.3, steps: 20}
      - {name: momentum_pgd, epsilon: 0.3, steps: 10}
      - {name: generator, epsilon: 0.3, steps: 300}
      - {name: pgd, epsilon: 0.1, steps: 20}
      - {name: pgd, epsilon: 2, norm: l2, steps: 20}
      - semantic
federated:
  algorithm: fedavg
  rounds: 15
  clients_per_round: 5
  batch_size: 20
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 15
  evaluate_on: test
  robustness: *robustness
