"""Programs that make the published figures. Run one as `python -m experiments.NAME`."""
