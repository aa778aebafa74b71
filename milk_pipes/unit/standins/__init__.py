"""What the embedded engine runs in place of milk's executables, with their parameters and defaults."""
