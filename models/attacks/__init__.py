"""These attacks perturb a classifier's inputs, to score it under them and to train it on them.

They draw with TensorFlow's stateless ops, as `keras.random` takes no tensor for a seed.
"""
