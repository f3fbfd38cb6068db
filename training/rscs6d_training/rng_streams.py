"""Identifiers of the independent random streams."""

from enum import IntEnum, unique


@unique
class RngStream(IntEnum):
    """The last component of a `(seed, index, stream)` seed, so that no two purposes render the same frames.

    Changing a value changes the results of seeded runs.
    """

    INITIAL_BUFFERS = 0
    TRAINING_STEP = 1
    VALIDATION_CROPS = 2
    SCORE_FITTING = 3
    THRESHOLD_SELECTION = 4
    TESTING = 5
    STEP_RENDERS = 6
    EXPORT_PARITY = 10
    RUN_COMPARISON = 11
    DEMO = 12
    INT8_LAYER_SELECTION = 13
    PRUNING_SWEEP = 14
    DATASET_RENDERING = 15
    PRETRAINING_CROPS = 20
    PRETRAINING_POSES = 21
    PRETRAINING_STEP = 22
    PRETRAINING_PARTS = 23
