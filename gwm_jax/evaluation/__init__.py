"""Judging trained models on data: ranking, geometry and health."""
