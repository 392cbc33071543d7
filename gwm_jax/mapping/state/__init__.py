"""Poses that a state vector holds already: which columns they are, and how they are spelt."""
