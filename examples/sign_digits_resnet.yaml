# A narrow ResNet-18 on photos of hands that sign the digits, dealt at random to 10 clients.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source: {format: images, files: ../../shared/data/sign_digits}
  features:
    image: {type: image, size: 64}
  label: {column: label, type: class}
  client: {partition: iid, count: 10}
model:  # With batch norm centrally, and group norm on clients.
  name: resnet
  width: 16
  augment: {resize: [0.9, 1.1], crop: 3}  # No flip: these are all right hands.
central:
  steps: 500
  batch_size: 32
  steps_per_eval: 100
  optimizer: {name: adam, learning_rate: 0.003, schedule: {name: cosine, over: 500}}
federated:
  algorithm: fedavg
  rounds: 40
  clients_per_round: 2
  batch_size: 16
  client_optimizer: {name: adam, learning_rate: 0.002, schedule: {name: cosine, over: 40, to: 0.1}}
