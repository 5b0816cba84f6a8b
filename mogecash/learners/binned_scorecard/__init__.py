"""A binned scorecard: for each column a table of bins with whole-number points."""

from mogecash.learners.binned_scorecard.estimator import LOG_ODDS_PER_SCORE, BinnedScorecard
from mogecash.learners.binned_scorecard.tables import PointsTable

__all__ = ["LOG_ODDS_PER_SCORE", "BinnedScorecard", "PointsTable"]
