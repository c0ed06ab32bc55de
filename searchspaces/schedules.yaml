# Does a growing beam, or a decaying share of oracle moves, reach continue's accuracy sooner?
recipe: fast
task: tagging
model: simplified
beam_size: 4
union:
  - {strategy: [continue, mixed], epochs: 8}
  - {beam_warmup: 0.75, epochs: 8}
  - {strategy: continue, epochs: 6}  # the baseline: simply train for fewer epochs
seed: [0, 1, 2]
