# Table 6 of Negrinho, Gormley and Gordon (2020): Table 2 with twice the epochs.
union: [table2]
epochs_factor: 2
