# Table 1 and Figure 4 of Negrinho, Gormley and Gordon (2020): a beam at decoding only.
# Every run with k=1 is also decoded with 1, 2, 4 and 8.
recipe: paper
task: tagging
model: [main, simplified]
strategy: [reset, continue, stop]
beam_size: 1
seed: [0, 1, 2]
