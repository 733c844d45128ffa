"""What both trainers rely on: the run folder, the league's records, rollout storage and logging."""
