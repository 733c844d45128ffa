# From the checkout, run `wandb sweep examples/sweep.yaml`, and then the `wandb agent` command that it prints.
program: ppo_selfplay.py
method: bayes
metric:
  name: eval/score
  goal: maximize
early_terminate:
  type: hyperband
  min_iter: 3  # Counted in rated models.
parameters:
  learning_rate:
    distribution: log_uniform_values
    min: 0.001
    max: 0.03
  ent_coef:
    distribution: log_uniform_values
    min: 0.001
    max: 0.1
  hidden_sizes:
    values: [[64, 64], [128, 128]]
  total_timesteps:
    value: 8000000
  num_models:
    value: 9
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - --track
  - ${args}
