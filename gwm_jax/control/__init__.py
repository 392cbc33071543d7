"""Acting with a model: planners, offline Double DQN, and scoring them in real worlds."""
