# A sample of Criteo's advert logs, read as published: is an advert clicked?
# The sample's test file is left out, since its labels are all a placeholder.
# README.md says where the file comes from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/criteo/train.tiny.csv]
  features:
    I1: &count {type: integer, scale: log}
    I2: *count
    I3: *count
    I4: *count
    I5: *count
    I6: *count
    I7: *count
    I8: *count
    I9: *count
    I10: *count
    I11: *count
    I12: *count
    I13: *count
    C1: &id {type: categorical, hash_buckets: 1000}
    C2: *id
    C3: *id
    C4: *id
    C5: *id
    C6: *id
    C7: *id
    C8: *id
    C9: *id
    C10: *id
    C11: *id
    C12: *id
    C13: *id
    C14: *id
    C15: *id
    C16: *id
    C17: *id
    C18: *id
    C19: *id
    C20: *id
    C21: *id
    C22: *id
    C23: *id
    C24: *id
    C25: *id
    C26: *id
  label: {column: Label, type: binary}
  client: {partition: iid, count: 20}
model: {name: dlrm, embedding_size: 8, bottom: [32], top: [32]}
central:
  epochs: 3
  batch_size: 64
  optimizer: {name: adam, learning_rate: 0.002}
federated:
  algorithm: fedavg
  rounds: 60
  clients_per_round: 10
  batch_size: 20
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 10
