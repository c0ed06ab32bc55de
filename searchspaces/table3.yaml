# Table 3 of Negrinho, Gormley and Gordon (2020): six losses.
recipe: paper
task: tagging
model: [main, simplified]
loss:
  - perceptron_first
  - perceptron_last
  - margin_last
  - cost_sensitive_margin_last
  - log_beam
  - log_neighbors
beam_size: [1, 2, 4, 8]
seed: [0, 1, 2]
