"""A pose for each time step, where one observation does not show the state."""
