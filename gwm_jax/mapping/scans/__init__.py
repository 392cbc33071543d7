"""Range scans: the scanner, registration, and the pose graph that they give."""
