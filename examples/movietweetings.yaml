# MovieTweetings, two tables with `::` and no header: does a user give a film more than 7 of 10?
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source:
    format: csv
    files: [../../shared/data/movietweetings/ratings.dat]
    columns: [user, film, rating, timestamp]
  join:
    films:
      source:
        format: csv
        files: [../../shared/data/movietweetings/movies.dat]
        columns: [film, title, genres]
      column: film
  features:
    film: {type: categorical, min_count: 5}
    genres: {type: multi, separator: "|"}
  history:
    earlier_ratings: {column: rating, length: 10}
  label: {column: rating, type: binary, above: 7}
  client: {column: user}
  split: {by: time, column: timestamp, validation: 0.1, test: 0.1}
model: {name: mlp, hidden: [64, 32]}
central:
  epochs: 2
  batch_size: 256
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  algorithm: fedavg
  rounds: 100
  clients_per_round: 50
  local_epochs: 1
  batch_size: 10
  client_optimizer: {name: sgd, learning_rate: 0.1}
  rounds_per_eval: 10
