# Table 2 and Figure 5 of Negrinho, Gormley and Gordon (2020): the five strategies.
recipe: paper
task: tagging
model: [main, simplified]
strategy: [oracle, reset, reset_multiple, continue, stop]
beam_size: [1, 2, 4, 8]
seed: [0, 1, 2]
