"""Faster ways to fit scikit-learn's estimators. Each leaves a stock estimator with the model of its own `fit`."""
