"""More arguments and options of the commands that use a model."""

from typing import Annotated

from raybeam.cli.options import MODEL, Number, Text, argument, option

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
