"""Matching of rendered templates with RGB-D frames, which needs no training."""
