# Table 5 of Negrinho, Gormley and Gordon (2020): when to update.
recipe: paper
task: tagging
model: [main, simplified]
update_rule: [always, on_cost_increase]
loss: [log_neighbors, log_beam]
beam_size: [1, 2, 4, 8]
seed: [0, 1, 2]
