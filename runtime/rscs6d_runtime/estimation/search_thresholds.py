"""The thresholds that decide which candidates and hypotheses the pipeline evaluates."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SearchThresholds:
    """The search policy. Primary candidates are always located; secondary ones only where they may add an instance."""

    min_detection_score: float = 0.1
    """Candidates below this detection score are discarded."""
    primary_detection_score: float = 0.5
    """The minimum detection score of a primary candidate."""
    primary_score_ratio: float = 0.7
    """A primary candidate also needs this fraction of its object's highest detection score."""
    exclusion_radius: float = 0.25
    """A secondary candidate within this distance of a confident pose, in diameters, is skipped."""
    min_hypothesis_logit: float = -3.5
    """Hypotheses at or below this logit are not refined."""
    min_recentering_logit: float = -2.0
    """Without depth, a candidate whose first pass has no hypothesis above this logit gets no second pass."""
    plausible_logit: float = -2.5
    """A refined pose between this logit and `confident_logit` is uncertain, and its candidate is located again."""
    confident_logit: float = 2.5
    """A refined pose at or above this logit is confident."""
    min_margin: float = 5.0
    """A pose with a smaller logit margin is uncertain too: where two poses nearly fit, a third may be correct."""
    explaining_logit: float = 0.5
    """A refined pose at or above this logit explains the detector's cells on its surface."""
    cell_detection_score: float = 0.5
    """The detection score of a candidate that comes from an unexplained cell."""
    cells_per_round: int = 6
    max_cell_rounds: int = 6
    """The search of unexplained cells ends after this many rounds, or after one that finds no further pose."""
