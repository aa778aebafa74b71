"""Checking: every mistake that can be known before changes are made, all at once. `review` runs the rest.

A rule on which values may be written does not go here, but in `decide.gate`, which these checks use too.
"""
