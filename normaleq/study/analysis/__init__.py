"""What follows from the rows: crossovers, the law, standings, cost models and advice."""
