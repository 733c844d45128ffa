"""What both evaluators rely on: finding players, playing and recording games, rating maths and the report."""
