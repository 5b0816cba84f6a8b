"""Learners and mitigation steps, and how to build, fit and score them. `specs` describes each learner."""

DEFAULT_THRESHOLD = 0.5
"""A learner's own decision is `score > DEFAULT_THRESHOLD`."""
