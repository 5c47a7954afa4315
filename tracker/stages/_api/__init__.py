"""The public stages. Each runs a part of the plan, between uploads of what it is given and downloads."""
