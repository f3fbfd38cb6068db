"""The schema of a fine-tuned run's `finetuning.json`."""

from typing import Literal

import msgspec

from ..validation import AccuracyCounts


class RecordingCounts(msgspec.Struct, frozen=True):
    """A model's results on the recorded frames that were not trained on. The reference is model-labeled.

    Attributes:
        frames: The number of frames, including those of the empty cell.
        labels: The number of their model labels.
        found: The number of labels that an accepted pose matches.
        accepted: The number of accepted poses.
        wrong: The number of those that are in the empty cell, contradict a label, or are refuted by the initial
            model's verification. Any other pose without a label is neither found nor wrong.
    """

    frames: int
    labels: int
    found: int
    accepted: int
    wrong: int

    def __str__(self) -> str:
        return f"{self.found} of {self.labels} model labels found; {self.wrong} of {self.accepted} accepted poses wrong"


class FinetuneSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The result of fine-tuning.

    Attributes:
        run: The new run's directory.
        outcome: "updated" if it has the fine-tuned model. It has the initial model if the fine-tuned one was "worse",
            or if there was nothing to train on: "no_labels".
        message: The outcome and its reason, in a sentence or two.
        minutes: The wall-clock duration of all phases.
        frames: The number of frames that were selected from the recording, not counting the empty cell's.
        model_labels: The number of confirmed poses, by object name.
        before: The initial model's results on the held-out frames of the recording.
        after: The fine-tuned model's, or None if none was trained.
        rendered_before: The initial model's results on held-out renders, or None if no model was trained.
        rendered_after: The fine-tuned model's on the same renders.
    """

    run: str
    outcome: Literal["updated", "worse", "no_labels"]
    message: str
    minutes: float
    frames: int
    model_labels: dict[str, int]
    before: RecordingCounts
    after: RecordingCounts | None
    rendered_before: AccuracyCounts | None
    rendered_after: AccuracyCounts | None
