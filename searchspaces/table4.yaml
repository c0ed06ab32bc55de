# Table 4 of Negrinho, Gormley and Gordon (2020): without and with accumulated scores.
recipe: paper
task: tagging
model: [main, simplified]
accumulate_scores: [false, true]
loss: [log_neighbors, log_beam, cost_sensitive_margin_last]
beam_size: [1, 2, 4, 8]
seed: [0, 1, 2]
