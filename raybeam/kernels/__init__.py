"""The compiled core: the two LSTM taggers and their whole search, for one CPU core.

It computes the same function as `search/` does with the models of `models/taggers.py`, which are
the definition, and tests/kernels/ holds it to them.

    build.py      compiles cpp/ for this processor, once
    library.py    the C interface
    core.py       training and decoding, with no Python between the steps
    scorer.py     the core as a scorer, for searches that it does not know
    cpp/          docs/core.md says what each file holds
"""
