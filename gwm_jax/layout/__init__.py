"""A pose for each state, from transitions alone: what a model starts from."""
