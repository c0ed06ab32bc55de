"""Measure how many words a streaming model reads before a label is final.

python analysis/delay.py MODEL DATA [-k K ...]
"""

import argparse
from itertools import accumulate
from statistics import mean

import raybeam
from raybeam.data.sources import load_corpus

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("data")
parser.add_argument("-k", type=int, nargs="+", default=[None], help="by default, as trained")
options = parser.parse_args()

model, dev = raybeam.load_model(options.model), load_corpus(options.data).splits["dev"]
for k in options.k:
    stream, delays, delays_in_order, differing = model.stream(beam_size=k), [], [], 0
    beams = model.beams([s.words for s in dev], [s.postags for s in dev], beam_size=k)
    for sentence, beam in zip(dev, beams, strict=True):
        answers = [*map(stream.push, sentence.words, sentence.postags), stream.finish()]
        # The end of the sentence counts as one more word.
        settled = sorted(
            (at, label, now) for now, new in enumerate(answers) for at, label in new.items()
        )
        positions, labels, times = zip(*settled, strict=True)
        delays += map(int.__sub__, times, positions)
        delays_in_order += map(int.__sub__, accumulate(times, max), positions)
        differing += list(labels) != beam[0].labels
    print(
        f"k={k or 'as trained'}: a label comes {mean(delays):.2f} words late, or "
        f"{mean(delays_in_order):.2f} in order. {differing} of {len(dev)} sentences differ "
        "from the batch output."
    )
