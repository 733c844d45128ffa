"""What the trainers rely on: the league, its learners, their rollouts, and the run around them."""
