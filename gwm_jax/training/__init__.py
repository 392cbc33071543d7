"""The one training loop, and the phases that it runs."""
