"""The files that the program writes, and the reader of its tracks files."""
