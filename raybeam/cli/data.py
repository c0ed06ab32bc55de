"""`raybeam data`"""

import json

from raybeam.cli.terminal import print_table
from raybeam.data.sources import load_corpus


def show_data(source: str, as_json: bool) -> None:
    counts = load_corpus(source).counts()
    if as_json:
        print(json.dumps(counts))
    else:
        rows = [[split, *(f"{n:,}" for n in row.values())] for split, row in counts.items()]
        print_table(["split", *counts["train"]], rows)
