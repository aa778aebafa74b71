"""The files that we keep. Each module is the only one that knows its file's place and format."""
