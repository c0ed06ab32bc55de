# The whole study of Negrinho, Gormley and Gordon (2020): 160 configurations, 480 runs.
union: [table1, table2, table3, table4, table5, table6]
