"""Each file format as a table of named columns. Nothing here knows what a hit is."""
