"""Fold a source's new samples into a model folder, as its next version."""
