"""A transformer's layers, for groups whose operands all fit into shared memory at once."""
