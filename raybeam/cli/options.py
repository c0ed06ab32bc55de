"""The commands' arguments and options, with their help texts."""

import textwrap
from typing import Annotated, Any, Literal

import typer

from raybeam.config.keys import Config, choices
from raybeam.data.reading import CONLLU_LABELS, FORMATS

DATA = "A folder with train, dev and optionally test files; or toy, ud-ewt or ud-ewt-small."
DIR = "The results folder: a path or an s3:// URI."
MODEL = "A model's folder, or a results folder to use its best run on dev."
SPACES = (
    "quickstart, table1 to table6, paper, algorithms, parsing, attention, schedules, lookahead, "
    "encoders, seq2seq"
)
ADDRESS = "A Ray cluster to join, or auto on its head. By default, a private Ray is started."
GPU_SHARE = "0.25 puts four trials on a GPU, and 0 uses the CPU. By default, as measured."
THREADS = "The cores that each run uses. By default, the runs share out all that there are."
CODE = "Your Python file that defines the model's scorer or task. The file is executed."


def keys_help() -> str:
    """Explain each key, with its built-in values. Click does not rewrap after \\b."""
    lines = ["\b", "Keys. The recipe, by default auto, fills in those that you leave out:"]
    for key, field in Config.model_fields.items():
        text = ": ".join(filter(None, [field.description, ", ".join(choices(key))]))
        if key != "own_keys":
            lines += textwrap.wrap(f"  {key:<19}{text}", 76, subsequent_indent=21 * " ")
    return "\n".join(lines)


def argument(metavar: str, description: str) -> Any:
    return typer.Argument(metavar=metavar, help=description)


def option(names: str, metavar: str | None, description: str, **more: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=description, **more)


Text = str | None
Number = int | None

Out = Annotated[str, option("--out", "DIR", DIR)]
Folder = Annotated[str, argument("DIR", DIR)]
Sources = Annotated[list[str], argument("SOURCE...", "The results folders to take runs from.")]
Destination = Annotated[
    str, option("--out", "DIR", "The results folder to add them to, or a new one.")
]
NoModels = Annotated[
    bool, option("--no-models", None, "Keep only the results, packed into one file for each table.")
]
Sweep = Annotated[Text, option("--sweep", "NAME", "A sweep's name or id, if there are several.")]
Json = Annotated[bool, option("--json", None, "Print JSON.")]

# Training
Keys = Annotated[list[str] | None, argument("KEY=VALUE", "For example, beam_size=8 epochs=4.")]
Axes = Annotated[list[str] | None, argument("KEY=VALUES", "Overrides, such as beam_size=1,4.")]
Space = Annotated[str, argument("SPACE", f"{SPACES}, or your own YAML file.")]
Seeds = Annotated[Number, option("--seeds", "N", "Use seeds 0 to N-1.", min=1, max=100_000)]
DryRun = Annotated[bool, option("--dry-run", None, "List the runs to train and estimate the time.")]
Address = Annotated[Text, option("--address", "ADDRESS", ADDRESS, envvar="RAY_ADDRESS")]
GpusPerTrial = Annotated[float | None, option("--gpus-per-trial", "SHARE", GPU_SHARE)]
MaxConcurrent = Annotated[
    Number, option("--max-concurrent", "N", "Trials at once, at most.", min=1)
]
MaxWait = Annotated[
    float, option("--max-wait", "MINUTES", "Stop after so long without a machine for a trial.")
]
Track = Annotated[Text, option("--track", "NAME", "Also log each run to mlflow or wandb.")]
Stack = Annotated[Text, option("--stack", "N|auto", "Train up to N runs of one shape as one.")]
Plain = Annotated[bool, option("--plain", None, "Take the plain path, on a GPU if there is one.")]
Threads = Annotated[Number, option("--threads", "N", THREADS, min=1)]
CudaGraphs = Annotated[bool, option("--cuda-graphs", None, "On a GPU, train with CUDA graphs.")]

# Reading a corpus
Corpus = Annotated[Text, argument("DATA", DATA)]
Data = Annotated[Text, option("--data", "DATA", f"{DATA} By default, toy.")]
Corpora = Annotated[
    list[str] | None, option("--data", "DATA", f"{DATA} By default, toy. Repeat it for several.")
]
Train = Annotated[Text, option("--train", "FILE", "The file of the training split.")]
Dev = Annotated[Text, option("--dev", "FILE", "The file of the dev split.")]
Test = Annotated[Text, option("--test", "FILE", "The file of the test split.")]
HoldOut = Annotated[
    float | None,
    option(
        "--hold-out", "SHARE", "The share of train to use if there is no dev split. Default: 0.1."
    ),
]
Format = Annotated[Text, option("--format", "NAME", f"{', '.join(FORMATS)}. By default, detected.")]
Columns = Annotated[Text, option("--columns", "SPEC", "As in word=1,label=4 or label=ner_tags.")]
Label = Annotated[Text, option("--label", "KIND", f"For CoNLL-U: {', '.join(CONLLU_LABELS)}.")]
Units = Annotated[Text, option("--units", "SPEC", "For pairs, as in characters,tokens.")]

# Using a model
Model = Annotated[str, argument("MODEL", MODEL)]
Input = Annotated[str, argument("FILE", "A file in any supported format, or - for standard input.")]
Labelled = Annotated[str, argument("FILE", "A labelled file, or a corpus to take a split from.")]
Split = Annotated[Text, option("--split", "NAME", "For a corpus: train, dev (default) or test.")]
Code = Annotated[list[str] | None, option("--code", "FILE", CODE)]
BeamSize = Annotated[Number, option("--beam-size -k", "K", "Default: as trained.", min=1, max=1024)]
Decoder = Annotated[
    Literal["accumulated", "last_step", "log_softmax"] | None,
    option(
        "--decoder", None, "The scoring. Default: as trained, or log_softmax if that was with k=1."
    ),
]
NBest = Annotated[Number, option("--n-best", "N", "Print the N best as JSON.", min=1, max=1024)]
Weights = Annotated[bool, option("--weights", None, "Print each word's labels in the final beam.")]
Spans = Annotated[bool, option("--spans", None, "Print each sentence's spans as JSON.")]
Stream = Annotated[bool, option("--stream", None, "Read one word per line, and answer early.")]
Sentence = Annotated[int, option("--sentence", "N", "The sentence to draw, from 1.", min=1)]
Picture = Annotated[str, option("--out", "FILE", "The .html or .svg file to write.")]
Other = Annotated[str, argument("MODEL", f"The second. {MODEL}")]
Cores = Annotated[
    Number, option("--threads", "N", "The cores to use. By default, all.", min=1, max=1024)
]
ComparedSplit = Annotated[Text, option("--split", "NAME", "dev (default) or test.")]
ComparedData = Annotated[
    Text, option("--data", "DATA", "Decode this labelled file or corpus, and compare on that.")
]
ReportedData = Annotated[
    list[str] | None,
    option("--data", "DATA", "The corpus, if it has moved. Repeat it for several."),
]
