"""The hits in a table: which columns hold them, how they form frames, and whether they fit the detector."""
