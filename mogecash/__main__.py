"""Runs the command line as `python -m mogecash`."""

from mogecash.cli import main

main(prog_name="mogecash")
