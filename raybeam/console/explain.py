"""`raybeam explain`: a picture of one sentence's search."""

from collections.abc import Sequence

from raybeam.console.terminal import say
from raybeam.data.corpus import Sentence
from raybeam.errors import InputError
from raybeam.inference.picture import draw
from raybeam.inference.predictor import Predictor
from raybeam.inference.recording import record_search
from raybeam.tasks.plugins import move_names
from raybeam.text import count, user_path


def explain(predictor: Predictor, sentences: Sequence[Sentence], number: int, out: str) -> None:
    path = user_path(out)
    if (suffix := path.suffix.lower()) not in (".html", ".svg"):
        raise InputError(f"--out must end in .html or .svg, not {out!r}.")
    if number > len(sentences):
        available = count(len(sentences), "sentence")
        raise InputError(f"There is no sentence {number}, only {available}.")
    sentence, pipeline, config = sentences[number - 1], predictor.pipeline, predictor.card.config

    batch, k, scoring = predictor.batch_of(sentence), predictor.beam_size, predictor.scoring
    steps = record_search(pipeline.model.eval(), batch, pipeline.task(batch), k, scoring)
    title = (
        f"{config.model}, trained with {config.strategy}, {config.loss} and k={config.beam_size}; "
        f"decoded with k={k}, {scoring}"
    )
    caption, headings = pipeline.task_class.headings(sentence, len(steps), predictor.card.reading)
    moves = move_names(config, pipeline.vocabulary.labels)
    title += f": {caption}" if caption else ""
    picture = draw(steps, moves, headings, title, as_page=suffix == ".html")
    try:
        path.write_text(picture, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    say(f"Wrote {path}")
