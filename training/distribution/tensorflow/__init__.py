"""Trains and scores on the strategies of `tf.distribute`."""
