"""How load time and memory grow with a model's length and its batch."""
