"""`toy`: a generated language in which later words decide earlier labels.

A sentence is a few noun phrases and then a verb. Every word of a phrase is labelled with the
phrase's role, but only the particle at its end gives the role away:

    the         old         fox          ga            a          key         o            hides
    DET/subject ADJ/subject NOUN/subject PART/subject  DET/object NOUN/object PART/object  VERB

A tagger that reads from left to right has to guess at "the". With a beam it can keep all the
guesses until the particle arrives. One particle in ten is dropped, so no tagger is perfect.
"""

import random

from raybeam.data.corpus import Corpus, Sentence

SIZES = {"train": 1000, "dev": 300, "test": 300}
PARTICLES = {"subject": "ga", "object": "o", "goal": "ni", "place": "de"}
WORDS = {
    "DET": ["the", "a", "this", "that", "every"],
    "ADJ": ["old", "red", "small", "quiet", "bright", "distant", "clever", "heavy"],
    "NOUN": ["fox", "key", "river", "child", "lamp", "garden", "letter", "crow", "boat", "tower"],
    "VERB": ["hides", "brings", "shows", "sends", "finds", "leaves"],
}


def toy_corpus() -> Corpus:
    rng = random.Random(0)
    splits = {split: [_sentence(rng) for _ in range(size)] for split, size in SIZES.items()}
    return Corpus("toy", splits)


def _sentence(rng: random.Random) -> Sentence:
    tokens = []
    for role in rng.sample(list(PARTICLES), k=rng.randint(1, 3)):
        postags = ["DET", *["ADJ"] * rng.randint(0, 2), "NOUN"]
        tokens += [(rng.choice(WORDS[pos]), pos, f"{pos}/{role}") for pos in postags]
        if rng.random() < 0.9:
            tokens.append((PARTICLES[role], "PART", f"PART/{role}"))
    tokens.append((rng.choice(WORDS["VERB"]), "VERB", "VERB"))
    words, tags, labels = zip(*tokens, strict=True)
    return Sentence(words, tags, labels)
