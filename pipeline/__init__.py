"""From raw examples to TFRecords with Beam, and from TFRecords to tf.data inputs."""
