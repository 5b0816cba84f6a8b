"""Describes a derivation by a fixed number of features, from which a surrogate predicts its results."""

import math

import numpy as np

from mogecash.grammar import Derivation, Grammar
from mogecash.grammar.rules import ProductionRule
from mogecash.utils.typing import Floats

_MAX_COUNTED_ALTERNATIVES = 12
_UNUSED_RULE_RANK = -0.5  # Ranks run from 0 to 1.


class DerivationEncoder:
    """Encodes derivations of `grammar`.

    Each rule has a feature for the mean rank of its chosen alternatives. A rule with few alternatives that are
    not all numbers also has a feature for each alternative, which counts its uses.
    """

    def __init__(self, grammar: Grammar) -> None:
        self._ranks = [_rank_alternatives(rule) for rule in grammar.rules]
        self._count_offsets: dict[int, int] = {}
        self._feature_count = len(grammar.rules)
        for rule_index, rule in enumerate(grammar.rules):
            alternative_count = len(rule.alternatives)
            if (
                2 < alternative_count <= _MAX_COUNTED_ALTERNATIVES
                and len(rule.numeric_values) < alternative_count
            ):
                self._count_offsets[rule_index] = self._feature_count
                self._feature_count += alternative_count

    def encode(self, derivation: Derivation, text_stop: float = math.inf) -> Floats:
        """Return the features of the nodes of `derivation` whose text begins before the offset `text_stop`."""
        features = np.zeros(self._feature_count, np.float32)
        features[: len(self._ranks)] = _UNUSED_RULE_RANK
        ranks_by_rule: dict[int, list[float]] = {}
        for node in derivation.nodes:
            if node.start < text_stop:
                ranks_by_rule.setdefault(node.rule, []).append(self._ranks[node.rule][node.choice])
                if node.rule in self._count_offsets:
                    features[self._count_offsets[node.rule] + node.choice] += 1
        for rule_index, ranks in ranks_by_rule.items():
            features[rule_index] = sum(ranks) / len(ranks)
        return features


def _rank_alternatives(rule: ProductionRule) -> dict[int, float]:
    """Return a rank from 0 to 1 for each choice of `rule`: the numbers in ascending order, then the others."""
    other_choices = [choice for choice in range(len(rule.alternatives)) if choice not in rule.numeric_values]
    choices = [*rule.numeric_values, *other_choices]
    return {choice: rank / max(len(choices) - 1, 1) for rank, choice in enumerate(choices)}
