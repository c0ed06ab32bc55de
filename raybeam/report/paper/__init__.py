"""The tables, figures and findings of Negrinho, Gormley and Gordon (Findings of EMNLP 2020)."""
