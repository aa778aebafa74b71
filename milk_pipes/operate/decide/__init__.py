"""Deciding: pure functions from what was observed to what should change. Nothing here reads or writes."""
