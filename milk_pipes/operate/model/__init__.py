"""Frozen data that every other package of `operate` speaks in. Nothing here reads or writes."""
