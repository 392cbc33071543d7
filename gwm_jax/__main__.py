"""`python -m gwm_jax` is `gwm`."""

from gwm_jax.cli.main import run

if __name__ == "__main__":
    run()
