"""`validate`: whether a result equals a reference, bit for bit or within a tolerance."""
