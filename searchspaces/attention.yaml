# Does attention need accumulated scores? Section 4.6 of Negrinho, Gormley and Gordon (2020) guesses
# that it might not.
recipe: fast
task: tagging
accumulate_scores: [false, true]
union:
  - {model: simplified}
  - {model: transformer, lr: [0.004, 0.011]}  # the recipe's 0.011 was chosen for the LSTMs
hidden_dim: 128
epochs: 8
seed: [0, 1, 2]
