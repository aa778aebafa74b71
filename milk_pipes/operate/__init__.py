"""The live pipeline: observe it, compare it with its configuration, carry out the changes."""
