"""Which group a log shows, and the evidence."""
