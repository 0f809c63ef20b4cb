# FLamby's Fed-Heart-Disease, with its rows, columns and settings for FedAvg, on a new split.
# README.md has the published scores beside ours, and says where the files come from.
seed: 42
data:
  source:
    format: csv
    files: [../../shared/data/heart_disease/processed.*.data]
    columns: [
      age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num,
    ]
    missing: ["?"]
  # FLamby leaves out slope, ca and thal, and then every row with a gap: 740 of 920 remain.
  features:
    age: numeric
    sex: integer
    cp: {type: integer, buckets: 50}   # More buckets than values: each value gets its own.
    trestbps: numeric
    chol: numeric
    fbs: integer
    restecg: {type: integer, buckets: 50}
    thalach: numeric
    exang: integer
    oldpeak: numeric
  filters:
    - {name: no_trestbps, column: trestbps, missing: drop}
    - {name: no_chol, column: chol, missing: drop}
    - {name: no_fbs, column: fbs, missing: drop}
    - {name: no_restecg, column: restecg, missing: drop}
    - {name: no_oldpeak, column: oldpeak, missing: drop}
  label: {column: num, type: binary, above: 0}
  client: {file: true}
  split: {by: example, validation: 0, test: 0.34}
model: linear
central:
  epochs: 50
  batch_size: 4
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  algorithm: fedavg
  rounds: 15
  clients_per_round: 4
  # Every hospital takes 100 steps, for which the smallest needs some 13 passes.
  max_local_steps: 100
  local_epochs: 100
  batch_size: 4
  client_optimizer: {name: sgd, learning_rate: 0.001}
  server_optimizer: {name: sgd, learning_rate: 1.0}
  aggregator: {name: mean, weighting: examples}
