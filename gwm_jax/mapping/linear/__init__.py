"""Circles as linear functions of the observations, for logs with too few loops to close."""
