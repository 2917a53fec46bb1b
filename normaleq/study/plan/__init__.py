"""What to measure: the problems, the entrants and the profiles."""
