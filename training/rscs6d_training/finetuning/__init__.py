"""Self-training on an unlabeled recording: labeling, training on the labels, and comparison with the initial run."""
