# Question answering from scratch on the English XQuAD, one client an article. A thousand questions
# teach a model little: xquad_distilbert.yaml has a pretrained one.
seed: 0
data:
  source:
    format: squad
    files: ../../shared/data/xquad/xquad.en.json
  features:
    qa: {type: windows, hash_buckets: 4096, max_length: 128, stride: 64, max_question_length: 32}
  client: {column: title}
  split: {validation: 0.1, test: 0.2, by: client}
model: {name: span_qa, embedding_size: 32, blocks: 1, heads: 2, max_answer_length: 10}
central:
  epochs: 5
  batch_size: 32
  optimizer: {name: adam, learning_rate: 0.003}
  keep_best: f1
federated:
  rounds: 30
  clients_per_round: 5
  batch_size: 16
  client_optimizer: {name: sgd, learning_rate: 0.1}
  server_optimizer: {name: adam, learning_rate: 0.01}
  rounds_per_eval: 5
  keep_best: f1
