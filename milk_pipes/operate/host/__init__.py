"""This machine: where a pipeline lives on it, its tmux sessions and windows, and its workers' logs."""
