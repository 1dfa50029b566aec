"""Predicts which genes are active, from the genes that earlier trials used."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _DeactivationRule:
    """Deactivates other genes when `gene` is absent or has certain values."""

    gene: int
    inactive_choices: tuple[float, ...] = ()
    inactive_up_to: float = -np.inf
    inactive_from: float = np.inf

    def get_inactive_rows(self, values: Floats) -> Mask:
        column = values[:, self.gene]
        is_in_range = (column > self.inactive_up_to) & (column < self.inactive_from)
        is_inactive = ~is_in_range  # True for NaN too.
        for choice in self.inactive_choices:
            is_inactive |= column == choice
        return is_inactive


class Conditions:
    """Rules such as "momentum needs optimizer = sgd" and "units_3 needs layers >= 3".

    The rules are heuristic. A child still has a value for every gene, so a wrong rule costs one
    mutation and is corrected by the trial that contradicts it.
    """

    def __init__(self, genome: Genome, values: Floats) -> None:
        is_used = ~np.isnan(values)
        usage_counts = is_used.sum(axis=0)
        groups: dict[bytes, list[int]] = {}
        # Most used first, so that a controlling gene is resolved before its dependent genes.
        for gene in np.argsort(-usage_counts, kind="stable").tolist():
            if 0 < usage_counts[gene] < len(values):
                groups.setdefault(is_used[:, gene].tobytes(), []).append(gene)
        self._rules = [
            (genes, rule)
            for genes in groups.values()
            for rule in _infer_rules(genome, values, is_used[:, genes[0]])
        ]

    def get_inactive_mask(self, values: Floats) -> Mask:
        if self._rules:
            values = values.copy(order="F")  # The rules read and write whole columns.
            for genes, rule in self._rules:
                is_inactive = rule.get_inactive_rows(values)
                for gene in genes:
                    values[:, gene][is_inactive] = np.nan
        return np.isnan(values, order="C")

    @property
    def controlling_genes(self) -> list[int]:
        return sorted({rule.gene for _, rule in self._rules})

    def __bool__(self) -> bool:
        return bool(self._rules)


def _infer_rules(genome: Genome, values: Floats, is_used: Mask) -> list[_DeactivationRule]:
    """Select rules greedily until they cover every trial in which `is_used` is false."""
    is_present = ~np.isnan(values)
    is_always_present_if_used = is_present[is_used].all(axis=0)
    is_ever_present_if_unused = is_present[~is_used].any(axis=0)
    can_control = is_always_present_if_used & is_ever_present_if_unused
    controlling_genes = np.flatnonzero(can_control).tolist()
    controlling_genes.sort(key=lambda gene: (not genome.is_choice[gene], genome.n_values[gene]))
    candidates = [_build_rule(genome, gene, values, is_used) for gene in controlling_genes]
    coverage = [rule.get_inactive_rows(values) for rule in candidates]
    selected = []
    unexplained = ~is_used
    while candidates and unexplained.any():
        gains = [int((rows & unexplained).sum()) for rows in coverage]
        best_index = int(np.argmax(gains))
        # Any continuous gene explains a few absences by chance.
        min_gain = 1 if genome.is_discrete[candidates[best_index].gene] else unexplained.sum()
        if gains[best_index] < min_gain:
            break
        selected.append(candidates[best_index])
        unexplained = unexplained & ~coverage[best_index]
    return selected


def _build_rule(genome: Genome, gene: int, values: Floats, is_used: Mask) -> _DeactivationRule:
    active, inactive = values[is_used, gene], values[~is_used, gene]
    inactive = inactive[~np.isnan(inactive)]
    if genome.is_choice[gene]:
        choices = set(inactive.tolist()) - set(active.tolist())
        return _DeactivationRule(gene, inactive_choices=tuple(choices))
    return _DeactivationRule(
        gene,
        inactive_up_to=inactive[inactive < active.min()].max(initial=-np.inf),
        inactive_from=inactive[inactive > active.max()].min(initial=np.inf),
    )
