"""Typed columns. How each is read is decided once, from all its cells, and stored as data.

`kinds.py` makes that decision, and each kind has a small class that infers and reads it.
"""
