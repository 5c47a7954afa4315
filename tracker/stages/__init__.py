"""The stages of the reconstruction."""
