"""Evaluates one configuration: cross-fits it, then computes the objectives of every decision rule over its scores."""
