"""`evaluate`: the figures of merit of a result, with or without truth."""
