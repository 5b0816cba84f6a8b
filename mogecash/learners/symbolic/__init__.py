"""A FEAT-style learner (La Cava and Moore 2020): evolved expression trees that feed a logistic regression."""

from mogecash.learners.symbolic.classifier import SELECTION_METHODS, SymbolicClassifier, format_mean_formula

__all__ = ["SELECTION_METHODS", "SymbolicClassifier", "format_mean_formula"]
