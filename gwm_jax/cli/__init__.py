"""The `gwm` command: flags in, one library call, text out."""
