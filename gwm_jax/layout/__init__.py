"""A pose for each frame, to start a model from. `discovery` says which group it lies in."""
