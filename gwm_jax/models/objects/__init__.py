"""Object-centric models: HOWM (Zhao et al. 2022) and its baselines."""
