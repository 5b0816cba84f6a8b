"""Reads, compares and tabulates runs for `compare`."""
