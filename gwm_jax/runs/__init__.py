"""A whole run: data in, then training, scores and a folder out."""
