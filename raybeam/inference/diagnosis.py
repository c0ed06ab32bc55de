"""What a search loses: whether the beam or the model is at fault where an output is wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median_low
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from raybeam.data.corpus import Sentence
from raybeam.inference.predictor import Predictor
from raybeam.search.decoding import Scoring
from raybeam.tasks.base import Measures, Output
from raybeam.text import count

NAMED = 3  # sentences of each kind of error
SHORTEST_NAMED = 4  # words; shorter sentences show little of a search


@dataclass(frozen=True)
class Diagnosis:
    """Sentences count from 1, as `explain` has them, and so do steps."""

    outputs: list[Output]
    measures: Measures
    compared_by: Scoring
    oracle_accuracy: float  # of the best hypothesis in each final beam
    search_errors: list[int]  # gold outscores the output; those best to look at are first
    model_errors: list[int]  # the other sentences whose output is wrong
    out_of_reach: int  # how many of the model errors have a gold that the task cannot produce
    fell_out: dict[int, int]  # by step, how many sentences' gold left the beam there

    @classmethod
    def of(
        cls, predictor: Predictor, sentences: Sequence[Sentence], asked: Scoring | None = None
    ) -> Self:
        """Unless a scoring is `asked` for, a greedy search is judged by that of a wider beam.

        Its outputs are the same under any, and a model trained so has raw scores that mean nothing.
        """
        wider = predictor.decoding(2) if predictor.beam_size == 1 else predictor
        judge = predictor.decoding(scoring=asked or wider.scoring)
        beams = predictor.final_beams(sentences)
        outputs, pipeline = [beam[0] for beam in beams], predictor.pipeline

        def measured(others: dict[int, Output]) -> Measures:
            changed = [others.get(i, output) for i, output in enumerate(outputs)]
            return pipeline.task_class.measure(sentences, changed, pipeline.vocabulary)

        def is_wrong(measures: Measures) -> NDArray[np.bool_]:
            """Under F1, labels that mark the right spans are right, as IOB1 needs."""
            n = measures.counts
            if predictor.card.config.select == "f1" and "correct_spans" in n:
                return 2 * n["correct_spans"] < n["predicted_spans"] + n["gold_spans"]
            return n["correct"] < n["tokens"]

        measures = measured({})
        correct, tokens = measures.counts["correct"], measures.counts["tokens"]
        imperfect = np.flatnonzero(correct < tokens).tolist()
        for rank in range(1, max(map(len, beams))):
            at_rank = {i: beams[i][rank] for i in imperfect if rank < len(beams[i])}
            correct = np.maximum(correct, measured(at_rank).counts["correct"])

        wrong = np.flatnonzero(is_wrong(measures)).tolist()
        answers = _answers(sentences, wrong, pipeline.task_class.labels_each_word)
        golds = judge.follow_gold(sentences, {row for i in wrong for row in answers[i]})
        rows_of = {i: [row for row in answers[i] if row in golds] for i in wrong}
        reached = {i: [golds[row] for row in rows] for i, rows in rows_of.items() if rows}
        best = {i: max(own, key=lambda gold: gold.score) for i, own in reached.items()}
        misses = is_wrong(measured({i: gold.output for i, gold in best.items()}))
        best = {i: gold for i, gold in best.items() if gold.score > -inf and not misses[i]}

        steps = (max(gold.fell_out or inf for gold in reached[i]) for i in best)
        fell_out = Counter(int(step) for step in steps if step < inf)
        lost = {i for i, gold in best.items() if gold.score > gold.to_beat}
        lengths = {i: len(sentences[i].words) for i in wrong}
        wrong.sort(key=lambda i: (i not in best, lengths[i] < SHORTEST_NAMED, lengths[i]))
        return cls(
            outputs,
            measures,
            judge.scoring,
            oracle_accuracy=int(correct.sum()) / int(tokens.sum()),
            search_errors=[i + 1 for i in wrong if i in lost],
            model_errors=[i + 1 for i in wrong if i not in lost],
            out_of_reach=len(wrong) - len(best),
            fell_out=dict(sorted(fell_out.items())),
        )

    def figures(self) -> dict[str, Any]:
        kinds = {"search_errors": self.search_errors, "model_errors": self.model_errors}
        return {kind: len(numbers) for kind, numbers in kinds.items()} | {
            "compared_by": self.compared_by,
            "out_of_reach": self.out_of_reach,
            "oracle_accuracy": self.oracle_accuracy,
            "gold_fell_out": self.fell_out,
            "explain": {kind: numbers[:NAMED] for kind, numbers in kinds.items()},
        }

    def described(self) -> Iterator[str]:
        """Yield the same in sentences, for the terminal and for the report."""
        total = count(int(np.count_nonzero(self.measures.counts["tokens"])), "output")
        search, model = len(self.search_errors), len(self.model_errors)
        yield f"Of {total}, {search + model:,} {'is' if search + model == 1 else 'are'} wrong."
        if search + model == 0:
            return
        yield f"Search errors, where gold outscores the answer ({self.compared_by}): {search:,}."
        beyond = f" (in {self.out_of_reach:,}, the model cannot produce it)" * bool(
            self.out_of_reach
        )
        yield f"Model errors, where it does not: {model:,}{beyond}."
        name = self.measures.accuracy_name
        yield f"The best output in each final beam would give {self.oracle_accuracy:.2%} {name}."
        if steps := list(Counter(self.fell_out).elements()):
            times, half = count(len(steps), "time"), median_low(steps)
            when = "at least half of them by" if steps[1:] else "at"
            yield f"Gold fell out of the beam {times}, {when} step {half}."
        named = (
            f"{kind.replace('_', ' ')} {', '.join(map(str, numbers))}"
            for kind, numbers in self.figures()["explain"].items()
            if numbers
        )
        yield f"Sentences for raybeam explain --sentence: {'; '.join(named)}."


def _answers(sentences: Sequence[Sentence], asked: list[int], is_one: bool) -> dict[int, list[int]]:
    """Return the rows that hold each asked row's right answers. A source may have several."""
    if is_one:
        return {i: [i] for i in asked}
    rows: dict[tuple[str, ...], dict[tuple[str, ...], int]] = defaultdict(dict)
    for i, pair in enumerate(sentences):
        rows[pair.words].setdefault(pair.labels, i)
    return {i: list(rows[sentences[i].words].values()) for i in asked}
