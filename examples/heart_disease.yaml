# Heart disease at four hospitals, read as published. Each hospital's file is a client.
# README.md says where the files come from, and how to point at your own copies.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/heart_disease/processed.*.data]
    columns: [
      age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num,
    ]
    missing: ["?"]
  # Codes are read as numbers, because Cleveland writes 4.0 where the others write 4.
  features:
    age: numeric
    sex: integer
    cp: {type: integer, buckets: 50}   # More buckets than values: each value gets its own.
    trestbps: numeric
    chol: {type: numeric, buckets: 5}   # A 0 means not measured, and fills the lowest bucket.
    fbs: integer
    restecg: {type: integer, buckets: 50}
    thalach: numeric
    exang: integer
    oldpeak: numeric
    slope: {type: integer, buckets: 50}
    ca: integer
    thal: {type: integer, buckets: 50}
  label: {column: num, type: binary, above: 0}
  client: {file: true}
  split: {validation: 0.1, test: 0.2}
model: linear
central:
  epochs: 20
  batch_size: 32
  optimizer: {name: adam, learning_rate: 0.01}
federated:
  algorithm: fedavg
  rounds: 30
  clients_per_round: 4
  batch_size: 16
  client_optimizer: {name: sgd, learning_rate: 0.05}
  rounds_per_eval: 2
