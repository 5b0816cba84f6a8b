"""Reads a file into a table, and derives its column roles, splits and feature matrix."""
