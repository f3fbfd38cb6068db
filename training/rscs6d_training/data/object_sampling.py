"""The distribution of the training views over the objects."""

ADDED_OBJECT_FRACTION = 0.35
"""The fraction of the training views that is reserved for added objects. All objects share the remainder equally."""


def compute_object_probabilities(object_count: int, initial_object_count: int) -> list[float] | None:
    """Compute each object's probability of being a view's subject, or None if no object was added to a run."""
    added_count = object_count - initial_object_count
    if not (initial_object_count and added_count):
        return None
    shared_probability = (1 - ADDED_OBJECT_FRACTION) / object_count
    added_probability = shared_probability + ADDED_OBJECT_FRACTION / added_count
    return [shared_probability] * initial_object_count + [added_probability] * added_count
