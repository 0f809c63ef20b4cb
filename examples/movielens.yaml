# MovieLens: predict a rating from the film, its genres and what the user rated before.
# README.md says where the files come from, and how to point at your own copy.
seed: 0
data:
  source: {format: csv, files: [../../shared/data/movielens/ratings.csv]}
  join:
    movies:
      source: {format: csv, files: [../../shared/data/movielens/movies.csv]}
      column: movieId
  features:
    userId: categorical
    movieId: {type: categorical, min_count: 5}
    genres: {type: multi, separator: "|"}
  history:
    earlier_movies: {column: movieId, length: 10}
    earlier_ratings: {column: rating, length: 10}
  label: {column: rating, type: number}
  client: {column: userId}
  split: {by: time, column: timestamp, validation: 0.1, test: 0.1}
model: {name: mlp, hidden: [64, 32]}
central:
  epochs: 2
  batch_size: 256
  optimizer: {name: adam, learning_rate: 0.001}
federated:
  algorithm: fedavg
  rounds: 50
  clients_per_round: 10
  local_epochs: 1
  batch_size: 20
  client_optimizer: {name: sgd, learning_rate: 0.03}
  rounds_per_eval: 5
