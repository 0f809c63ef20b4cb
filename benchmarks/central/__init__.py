"""Times central training beside `keras.Model.fit`."""
