"""The compiled core: the LSTM taggers and parsers, their whole search and their optimizer, on CPUs.

It computes the same function as `search/` does with `models/` and `tasks/`, which are the
definition, and tests/kernels/ holds it to them.

    build.py      compiles cpp/ for this processor, once
    library.py    the C interface
    core.py       training and decoding, with no Python between the steps
    scorer.py     the core as a scorer, for searches that it does not know
    noise.py      dropout's random numbers, which torch and the core compute alike
    cpp/          docs/performance.md says what each file holds
"""
