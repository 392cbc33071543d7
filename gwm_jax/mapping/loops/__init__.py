"""Circles, lines and a body's plane, from the sums of the actions round loops."""
