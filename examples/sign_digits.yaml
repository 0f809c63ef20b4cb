# Photos of hands that sign the digits, one subfolder a digit, dealt at random to 10 clients.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source: {format: images, files: ../../shared/data/sign_digits}
  features:
    image: {type: image, size: 32}  # Without a size: the commonest, 100 by 100.
  label: {column: label, type: class}
  client: {partition: iid, count: 10}
model: cnn
central:
  epochs: 10
  batch_size: 32
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  algorithm: fedavg
  rounds: 30
  clients_per_round: 5
  local_epochs: 1
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.05}
  rounds_per_eval: 5
