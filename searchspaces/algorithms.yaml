# Known algorithms under both update rules, and the upper-bound loss of the 2018 paper.
recipe: fast
task: tagging
model: [main, simplified]
union:
  - preset:
      - log_likelihood
      - dagger
      - early_update
      - laso_perceptron
      - laso_margin
      - bso
      - globally_normalized
      - beam_dagger
    update_rule: [always, on_cost_increase]
  - loss: upper_bound
seed: [0, 1, 2]
