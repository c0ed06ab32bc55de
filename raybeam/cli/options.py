"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from raybeam.data.reading import CONLLU_LABELS, FORMATS

DATA_HELP = "A folder with train, dev and perhaps test files; or toy, ud-ewt or ud-ewt-small."
DIR_HELP = "The results folder: a path or an s3:// URI."
MODEL_HELP = "A model's folder; or a results folder, for its best run by dev accuracy."


class Decoders(StrEnum):
    accumulated = "accumulated"
    last_step = "last_step"
    log_softmax = "log_softmax"


def option(name: str, metavar: str, description: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=description, **more)


Out = Annotated[str, option("--out", "DIR", DIR_HELP)]
Folder = Annotated[str, typer.Argument(metavar="DIR", help=DIR_HELP)]
Sweep = Annotated[
    str | None, option("--sweep", "NAME", "Where the folder holds several, a sweep's name or id.")
]
CudaGraphs = Annotated[
    bool, typer.Option("--cuda-graphs", help="On a GPU, replay training steps as CUDA graphs.")
]

Data = Annotated[str | None, option("--data", "DATA", f"{DATA_HELP} By default, toy.")]
Train = Annotated[str | None, option("--train", "FILE", "The training split, named outright.")]
Dev = Annotated[str | None, option("--dev", "FILE", "The dev split, named outright.")]
Test = Annotated[str | None, option("--test", "FILE", "The test split, named outright.")]
HoldOut = Annotated[
    float | None, option("--hold-out", "SHARE", "Make a dev split of so much of the training data.")
]
Format = Annotated[
    str | None, option("--format", "NAME", f"{', '.join(FORMATS)}. By default, it is recognised.")
]
Columns = Annotated[
    str | None, option("--columns", "SPEC", "Of column files, as in word=1,pos=2,label=4.")
]
Label = Annotated[str | None, option("--label", "KIND", f"Of CoNLL-U: {', '.join(CONLLU_LABELS)}.")]

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Labelled = Annotated[
    str, typer.Argument(metavar="FILE", help="A labelled file; or DATA, to take a split of it.")
]
Split = Annotated[
    str | None, option("--split", "NAME", "Of DATA: train, dev (the default) or test.")
]
Code = Annotated[
    list[str] | None,
    option("--code", "FILE", "Your Python file that has the model's scorer or task. It is run."),
]
BeamSize = Annotated[
    int | None,
    typer.Option("--beam-size", "-k", metavar="K", min=1, max=1024, help="By default, as trained."),
]
Decoder = Annotated[
    Decoders | None,
    typer.Option(help="How hypotheses are scored. By default, as in training."),
]
