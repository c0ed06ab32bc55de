"""Measure what training in the beam gains over adding the beam at decoding.

python analysis/beam_gain.py RESULTS DATA --by model lookahead --figure lookahead.png

For each value of the keys after --by, RESULTS must have runs of preset=log_likelihood and of
preset=beam_dagger, with the same seeds. Both are decoded at their best epoch, with the same beam.
"""

import argparse
from pathlib import Path

import pandas as pd

from raybeam.config.keys import spell
from raybeam.data.sources import load_corpus
from raybeam.inference.predictor import Predictor
from raybeam.report.charts import COLOURS, Chart, new_panels, styled
from raybeam.report.intervals import difference

TEACHER_FORCED = "strategy == 'oracle' and loss == 'log_neighbors' and beam_size == 1"
IN_BEAM = "strategy == 'continue' and loss == 'log_neighbors' and beam_size > 1"
WAYS = "teacher-forced, greedy", "teacher-forced, decoded with the beam", "trained in the beam"


def compare(folder: Path, data: str, keys: list[str], split: str) -> pd.DataFrame:
    """Return a row for each value of the keys: three accuracies, and the gain of the last."""
    sentences, epochs = load_corpus(data).splits[split], pd.read_parquet(folder / "epochs")
    evals = pd.read_parquet(folder / "evals").query("checkpoint == 'last'")

    def decode(runs: pd.DataFrame, k: int, scoring: str | None = None) -> pd.DataFrame:
        models = (Predictor.load(str(folder / "models" / run_id)) for run_id in runs.run_id)
        found = (model.decoding(k, scoring).evaluate(sentences) for model in models)
        rows = [one.measures.metrics | one.measures.counts for one in found]
        return pd.DataFrame(rows).assign(seed=runs.seed.to_numpy())

    rows, finished = [], pd.read_parquet(folder / "runs").query("status == 'finished'")
    for values, runs in finished.groupby(keys, dropna=False):
        forced, in_beam = runs.query(TEACHER_FORCED), runs.query(IN_BEAM)
        if any(side.empty or side.seed.duplicated().any() for side in (forced, in_beam)):
            raise SystemExit(f"{keys} = {values} needs one run of each preset for each seed.")
        k = int(in_beam.beam_size.iloc[0])
        ways = decode(forced, 1), decode(forced, k, "log_softmax"), decode(in_beam, k)
        # As a check that no choice of epoch makes the gain: the last epoch's, on dev.
        last_in_beam = epochs.merge(in_beam[["run_id", "epochs"]]).query("epoch == epochs")
        last_forced = evals[evals.run_id.isin(forced.run_id) & (evals.decode_beam_size == k)]
        rows.append(
            dict(zip(keys, values, strict=True))
            | {name: 100 * way.accuracy.mean() for name, way in zip(WAYS, ways, strict=True)}
            | dict(zip(("gain", "low", "high"), difference(ways[2], ways[1]), strict=True))
            | {
                "last epoch's": 100
                * (last_in_beam.dev_accuracy.mean() - last_forced.accuracy.mean())
            }
        )
    return pd.DataFrame(rows)


@styled
def draw(table: pd.DataFrame, keys: list[str], split: str) -> Chart:
    """Draw the rows in the order of the last key. `main`, which sees all words, is the far end."""
    is_main = table.get("model", pd.Series("", table.index)).eq("main") & (len(keys) > 1)
    table = table.assign(is_main=is_main).sort_values(["is_main", keys[-1]], ignore_index=True)
    figure, [(left, right)] = new_panels(1, 2)
    for _, rows in table.groupby("is_main"):
        for name, colour, marker in zip(WAYS, ("0.5", *COLOURS), "^so", strict=False):
            left.plot(rows[name], color=colour, marker=marker, label=name)
        errors = rows.gain - rows.low, rows.high - rows.gain
        right.errorbar(rows.index, rows.gain, errors, color=COLOURS[1], marker="o", capsize=3)
    right.axhline(0, color="k", lw=0.8)
    ticks = table[keys[-1]].map(spell).mask(table.is_main, "all (main)")
    for panel, label in (
        (left, f"{split} accuracy (%)"),
        (right, "gain over decoding with the beam"),
    ):
        panel.set(xticks=table.index, xticklabels=ticks, xlabel=keys[-1], ylabel=label)
    figure.legend(handles=left.get_lines()[: len(WAYS)], loc="outside upper center", ncols=3)
    return Chart(figure, "What training in the beam gains")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("data")
    parser.add_argument("--by", nargs="+", default=["model"], metavar="KEY")
    parser.add_argument("--split", default="dev", choices=["dev", "test"])
    parser.add_argument("--figure", type=Path, help="a .png or .pdf file to write")
    options = parser.parse_args()

    table = compare(options.folder, options.data, options.by, options.split)
    print(table.round(2).to_string(index=False))
    if path := options.figure:
        path.write_bytes(draw(table, options.by, options.split).render(path.suffix[1:]))
