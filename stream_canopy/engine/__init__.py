"""Spaces, canopies and refinement as one model: a batch in, changes out. No I/O."""
