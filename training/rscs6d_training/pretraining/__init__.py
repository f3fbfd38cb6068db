"""Training of the object-independent base weights on procedural parts."""
