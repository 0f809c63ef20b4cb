# The SMS Spam Collection, read as published: is a message spam?
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/sms_spam/SMSSpamCollection]
    columns: [label, message]
  features:
    message: {type: text, min_count: 2, max_length: 64}
  label: {column: label, type: binary, positive: spam}
  client: {partition: iid, count: 50}
model: linear
central:
  epochs: 10
  batch_size: 64
  optimizer: {name: adam, learning_rate: 0.03}
federated:
  algorithm: fedavg
  rounds: 50
  clients_per_round: 10
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 3.0}
  rounds_per_eval: 5
