# The Adult census extract, read as published: is a person's income above 50K?
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files:
      train: ../../shared/data/adult/adult.data
      test: ../../shared/data/adult/adult.test
    columns: [
      age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship,
      race, sex, capital_gain, capital_loss, hours_per_week, native_country, income,
    ]
    missing: ["?"]
  features:
    age: numeric
    workclass: categorical
    education: categorical
    education_num: numeric
    marital_status: categorical
    occupation: categorical
    relationship: categorical
    race: categorical
    sex: categorical
    capital_gain: numeric
    capital_loss: numeric
    hours_per_week: numeric
    native_country: categorical
  label:
    column: income
    type: class
    map: {"<=50K.": "<=50K", ">50K.": ">50K"}  # As adult.test spells them.
  client: {partition: iid, count: 50}
  split: {validation: 0.1}
model: {name: mlp, hidden: [64, 32]}
central:
  epochs: 8
  batch_size: 128
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  algorithm: fedavg
  rounds: 50
  clients_per_round: 10
  local_epochs: 1
  batch_size: 20
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 2
