"""The two programs. A command parses, makes one call, and prints."""
