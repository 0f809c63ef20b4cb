# The lines of five plays, with each character a client, and an LSTM that predicts the next letter.
# Characters of one name in different plays, such as "Messenger", are one client.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source: {format: csv, files: [../../shared/data/shakespeare/plays/*.csv]}
  features:
    dialogue: {type: text, tokenizer: character, lowercase: false, max_length: 56}
  client: {column: character}
  filters: [{name: stage_directions, column: character, drop: "[stage direction]"}]
model:
  name: lstm_lm
  embedding_size: 16
  hidden: 128
  samples: {prompts: ["", "My lord,"], count: 2, temperature: 0.7}
central:
  epochs: 3
  batch_size: 32
  optimizer: {name: adam, learning_rate: 0.01}
federated:
  algorithm: fedavg
  rounds: 40
  clients_per_round: 10
  batch_size: 16
  client_optimizer: {name: sgd, learning_rate: 0.05}
