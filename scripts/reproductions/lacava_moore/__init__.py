"""The parts of reproduce_lacava_moore.py: its trials, their summaries and their plots."""
