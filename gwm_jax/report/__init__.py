"""A run's scores as text, its plots, and its HTML page."""
