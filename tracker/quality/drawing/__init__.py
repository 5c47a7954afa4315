"""The pictures: plots of an evaluation, its report, and the event display."""
