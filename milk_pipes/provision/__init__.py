"""Confdirs and rootdirs: clone, hooks, init, drift, resync, export. Files only."""
