"""The trained model that users hold, and what it asks of any network."""
