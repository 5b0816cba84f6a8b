"""Errors, text, array types and other helpers that know nothing of fairness or of a search."""
