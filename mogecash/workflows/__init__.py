"""The operations that the commands and the Python interface share: run, refit, audit and export."""
