"""These models predict a label from the columns of a table."""
