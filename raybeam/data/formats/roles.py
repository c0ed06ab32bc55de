"""Which of a table's columns plays each role: by `--columns`, the usual names, or the layout."""

import re
from collections.abc import Sequence

from raybeam.data.formats.advice import Profile, hold_pairs, suggest_columns
from raybeam.data.formats.cells import items_of
from raybeam.data.formats.passages import LineError, NoLabels
from raybeam.data.formats.tables import InputFile, Table, is_number, share
from raybeam.data.reading import RECORDS, WITHOUT_PAIRS, Column, Columns, parts_of

# In order of preference, and without regard to letter case, spaces or punctuation.
USUAL_NAMES = {
    "word": "words tokens word token form text sentence",
    "pos": "postags postag pos",
    "label": "supertags supertag nertags nertag ner tags tag labels label",
    "sentence": "sentenceid sentid sentenceidx sentenceno sentencenumber sentence sent",
    "source": "(source|src|input)s?(text|sentence|seq|sequence|word|tokens)? word graphemes? "
    "spelling lemma text question prompt article document",
    "target": "(target|tgt|trg|output)s?(text|sentence|seq|sequence|word|tokens)? translation "
    "pronunciation phones phonemes ipa transcription transliteration form answer response summary",
    "features": "features feats msd",
}
BY_WIDTH = {2: Columns(1, label=2), 3: Columns(1, 2, 3), 4: Columns(1, 2, 4)}
PARALLEL_MEANING_BANK = Columns(word=1, pos=4, label=5)  # the semantic tag, and the CCG category
FEATURES = re.compile(r"(?!.* )([A-Z0-9][^;]*;[^a-z;]|\w+=[^,]+,\w+=.)")  # N;GEN or pos=N,num=SG
TAG = re.compile(r"[0-9]+|\S+[A-Z]\S*")
FOR_TAGGING = "If the corpus has a label for each word, use task=tagging."


def usual_columns(columns: Sequence[Column], role: str) -> list[Column]:
    """The columns whose names are usual for a role, the most usual first."""
    plain = {c: re.sub(r"[\W_]", "", str(c).lower().replace("#", "no")) for c in columns}
    usual = USUAL_NAMES[role].split()
    return [c for name in usual for c in columns if re.fullmatch(name, plain[c])]


def holds_pairs(file: InputFile, table: Table) -> bool:
    """Unless the user or a model has said what the rows are, their names or their content do."""
    reading, names = file.reading, table.names
    if reading.wants_pairs or table.format == "lexicon":
        return True
    is_said = reading.columns or reading.format == "columns" or table.format in WITHOUT_PAIRS
    if is_said or not file.labelled:
        return False
    if _features(table):
        return True
    words, sources, targets = (usual_columns(names, role) for role in ("word", "source", "target"))
    cells = table.values(words[0]) if words else []
    is_listed = any(_is_nested(cell) if targets else isinstance(cell, list) for cell in cells)
    has_labels = words and usual_columns(names, "label")
    if is_listed or has_labels or "spaces" in table.between or len(texts := _texts(table)) < 2:
        return False
    if _has_sentences(table):
        return bool(sources and targets) and hold_pairs(table, [sources[0], targets[0]])
    if sources and targets:
        answers = Profile(map(items_of, table.values(targets[0])))
        return not (answers.is_span_labels or (answers.is_numbers and answers.distinct < 10))
    return bool(sources or targets or not words) and hold_pairs(table, texts)


def if_pairs(table: Table) -> str:
    """Advice for a table whose second text is too varied to be tags."""
    texts, is_plain = _texts(table), table.format not in WITHOUT_PAIRS and not table.is_ragged
    if not (is_plain and texts[1:]) or (_has_sentences(table) and not hold_pairs(table, texts)):
        return ""
    targets = {x for x in table.values(texts[1]) if isinstance(x, str) and not TAG.fullmatch(x)}
    option = Columns(texts[0], label=texts[1]).option(pairs=True)
    return f" If these are pairs, give {option}." * (len(targets) > 0.8 * len(table.data))


def given_columns(file: InputFile, table: Table) -> Columns:
    """Look up `--columns` among a table's columns."""
    if not (asked := file.reading.asked_columns):
        return _of_model(file, table) if file.reading.columns else Columns()
    if not file.labelled:
        asked = asked._replace(label=asked.label if _find(table, asked.label) else None)
    found = Columns._make(_find(table, column) for column in asked)
    if not (absent := [a for a, f in zip(asked, found, strict=True) if a and not f]):
        return found
    if table.is_named:
        problem = f"--columns asks for {absent[0]!r}, but there are only {_listed(table.names)}"
    elif asked.has_names:
        problem = "no header names the columns, so give --columns their numbers"
    else:
        problem = f"the rows have {table.width} columns, too few for {file.reading.columns}"
    is_covered = len(absent) == 1 or table.width == 1
    raise (NoLabels if is_covered and not found.pos else LineError)(table.start, problem)


def choose_for_words(file: InputFile, table: Table) -> Columns:
    """If `--columns` is given without `pos`, no POS tags are read."""
    given, line = given_columns(file, table), table.start
    if any(column and column not in table.names and isinstance(column, str) for column in given):
        raise LineError(line, "only a source may join several columns, as in source=1+3")
    if table.is_named:
        return _by_name(file, table, given)
    if any(given) and not (given.word and (given.label or not file.labelled)):
        missing = "label" if given.word else "word"
        raise LineError(line, f"{missing}s are needed, so add {missing}=N to --columns")
    if chosen := given if any(given) else _by_layout(table, file.labelled):
        return chosen
    if table.width == 1:
        raise NoLabels(line, "expected a word and its label, with a tab or spaces between them")
    if table.is_ragged and len(table.blocks()) == 1 and "spaces" in table.between:
        problem = "expected a word and its tags on each line, or a source, a tab and a target"
        raise LineError(line, f"{problem}. If this is a lexicon, give --format pairs.")
    example = suggest_columns(table) or Columns(1, label=-1 if table.is_ragged else table.width)
    shown = ", ".join(f"{n} is {cell!r}" for n, cell in enumerate(table.data[0].cells[:12], 1))
    why = "this looks like CSV without a known header, so " * (table.format == "csv")
    advice = f"say which columns to read, as in {example.option()}"
    raise LineError(line, f"{why}{advice}. Here {shown}.{if_pairs(table)}")


def choose_for_pairs(file: InputFile, table: Table) -> Columns:
    """The source is `word` and the target `label`. A lemma's features join it in the source."""
    given, line, reading = given_columns(file, table), table.start, file.reading
    if given.pos or given.sentence:
        raise LineError(line, "for pairs, give --columns as in source=1,target=2")
    if reading.from_model and not reading.units:
        problem = "the file holds pairs of a source and a target, but the model labels words"
        raise LineError(line, f"{problem}. If it is one sentence, give --format columns.")
    if given.word and (given.label or not file.labelled):
        return given
    is_corpus = file.labelled and not (reading.from_model or reading.lexicon is not None)
    lacks_join = "+" in (reading.columns or "") and not given.word  # the model's source has parts
    if lacks_join and table.width == 2 and not usual_columns(table.names, "target"):
        given, lacks_join = Columns("{}+{}".format(*table.names)), False
    features = _features(table) if (is_corpus or lacks_join) and not given.word else None
    if lacks_join and table.width > 2 and not features:
        raise LineError(line, "say which columns make the source, as in --columns source=1+3")
    taken = {n % table.width for c in (*given, features) if c for n in table.places(c)}
    free = [column for column in _texts(table) if table.names.index(column) not in taken]
    # Beside other candidates, a column `source` with few values says where each row is from.
    most = max(_distinct(table, column) for column in free) if free[2:] else 0
    varied = [column for column in free if _distinct(table, column) > max(most / 4, most > 1)]
    sources = [given.word] if given.word else usual_columns(varied, "source")
    targets = [given.label] if given.label else usual_columns(free, "target")
    source = next((c for c in [*sources, *free] if c not in targets), table.names[0])
    parts = f"{source}+{features}" if features else source
    if not file.labelled:
        return Columns(parts)
    if not (others := [column for column in targets or free if column != source]):
        raise NoLabels(line, f"expected a source, a tab and a target. {FOR_TAGGING}")
    chosen = Columns(parts, label=others[0])
    has_order = sources or targets or table.format not in RECORDS
    are_tags = _distinct(table, others[0]) <= 0.8 * len(table.data) and _has_sentences(table)
    if sources[1:] or others[1:] or not has_order or (free[2:] and not sources):
        problem = f"cannot tell which of {_listed(table.names)} is the source, and which the target"
    elif is_corpus and are_tags and not (features or reading.format == "pairs"):
        problem = "the rows are divided into sentences, so cannot tell if they are pairs"
    else:
        return chosen
    raise LineError(line, f"{problem}. Say so, as in {chosen.option(pairs=True)}. {FOR_TAGGING}")


def _by_name(file: InputFile, table: Table, given: Columns) -> Columns:
    """Where a record's words are a list, its other roles are among its lists too."""
    free = [column for column in table.names if column not in given]
    first = zip(table.names, table.data[0].cells, strict=False)
    lists = [c for c, v in first if isinstance(v, list) and not _is_nested(v)]
    if given.word in lists or usual_columns(lists, "word"):
        free = [column for column in free if column in lists]
    if not (word := given.word or next(iter(usual_columns(free, "word")), None)):
        raise _cannot_tell(table, "words", suggest_columns(table))
    free = [column for column in free if column != word]
    labels = [given.label] if given.label else usual_columns(free, "label")
    postags = [] if file.reading.asked_columns else usual_columns(free, "pos")
    if labels[:1] == ["supertags"]:  # beside them, other POS fields would change the fingerprint
        labels, postags = labels[:1], [column for column in postags if column == "postags"]
    sentence = given.sentence or next(iter(usual_columns(free, "sentence")), None)
    if file.labelled and len(labels) != 1:
        likely = Columns(word, label=labels[0]) if labels else suggest_columns(table)
        raise _cannot_tell(table, "labels", likely)
    return Columns(word, given.pos or next(iter(postags), None), next(iter(labels), None), sentence)


def _by_layout(table: Table, labelled: bool) -> Columns | None:
    rows = [row.cells for block in table.blocks()[:1] for row in block]
    firsts = "".join(str(cells[0]) + "," for cells in rows[:3])
    counts = firsts and ("0,1,2,".startswith(firsts) or "1,2,3,".startswith(firsts))
    if table.format == "csv" or (table.width > 2 and counts):
        return None
    if table.width == 7 and all(cells[0] == cells[1] for cells in rows):
        return PARALLEL_MEANING_BANK
    if table.width <= 2 and not labelled:  # a second column holds POS tags, or labels to ignore
        return Columns(1, 2, 2) if table.width == 2 else Columns(1)
    return BY_WIDTH.get(table.width)


def _of_model(file: InputFile, table: Table) -> Columns:
    """A model's names hold where a file has them, and its numbers for rows like its corpus's.

    Rows that are to be predicted may also lack the last column, if that held the label.
    """
    stored, width = Columns.parse(file.reading.columns or ""), file.reading.width
    if table.is_named != stored.has_names:
        return Columns()
    if table.is_named or not width or width == table.width:
        return Columns._make(_find(table, column) for column in stored)
    if file.labelled or width != table.width + 1 or isinstance(stored.word, str):
        return Columns()
    from_left = Columns._make(n and int(n) % (width + 1) for n in stored)
    return from_left._replace(label=None) if from_left.label == width else Columns()


def _find(table: Table, wanted: Column | None) -> Column | None:
    """A column as the table knows it. Without a header, one may still count from the end."""
    if wanted is None or wanted in table.names:
        return wanted
    if alike := [c for c in table.names if str(c).casefold() == str(wanted).casefold()]:
        return alike[0]
    part, *others = parts_of(wanted)
    if others:
        found = [_find(table, one) for one in (part, *others)]
        return "+".join(map(str, found)) if all(found) else None
    if isinstance(part, str) or abs(part) > table.width:
        return None
    return table.names[part - (part > 0)] if table.is_named else part


def _texts(table: Table) -> list[Column]:
    """The columns that may be sides of a pair, with any ids and constants last."""
    names = [c for c in table.names if not re.fullmatch("(?i)id|index|unnamed: 0", str(c))]
    names = [c for c in names if not any(map(_is_nested, table.values(c)))]
    sides = usual_columns(names, "source") + usual_columns(names, "target")
    filled = [c for c in names if c in sides or any(table.values(c)) or len(names) <= 2]
    texts = [c for c in filled if c in sides or share(map(is_number, table.values(c))) < 1]
    if len(texts) <= 2:
        return texts if len(texts) > 1 else filled
    return sorted(
        texts, key=lambda c: _distinct(table, c) == 1 or Profile([table.values(c)]).is_ids
    )


def _is_nested(cell: object) -> bool:
    return isinstance(cell, list) and any(isinstance(item, list | dict) for item in cell)


def _features(table: Table) -> Column | None:
    """The column with the features of an inflected form, beside its lemma and the form.

    It looks like features, or else tells apart the rows of a lemma. Blank lines may divide those.
    """
    if len(texts := _texts(table)) < 3:
        return None
    lemma = next(iter(usual_columns(texts, "source")), texts[0])
    lemmas = ({str(row.cells[table.places(lemma)[0]]) for row in rows} for rows in table.blocks())
    if _has_sentences(table) and any(len(in_block) > 1 for in_block in lemmas):
        return None
    others = sorted((c for c in texts if c != lemma), key=lambda c: _distinct(table, c))
    for column in others:
        if share(FEATURES.match(str(value)) for value in table.values(column)) > 0.7:
            return column
    if others[2:] or (table.is_named and not re.match("(?i)lemma|source|src|input", str(lemma))):
        return None
    rows, most = len(table.data), max(_distinct(table, lemma), _distinct(table, others[0]))
    are_paradigms = rows >= max(20, 2 * most)
    return others[0] if are_paradigms and _distinct(table, lemma, others[0]) == rows else None


def _distinct(table: Table, *columns: Column) -> int:
    return len(set(map(str, zip(*map(table.values, columns), strict=True))))


def _has_sentences(table: Table) -> bool:
    """Whether ids or blank lines, and not just a stray one or two, divide rows into sentences."""
    profiles = (Profile([table.values(column)]) for column in table.names)
    if usual_columns(table.names, "word") and any(column.is_sentence_ids for column in profiles):
        return True
    heights = [len(rows) for rows in table.blocks() if len(rows) > 1]
    return len(heights) > 3 or (len(heights) > 1 and sum(heights) < 15 * len(heights))


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(repr(column)[:40] for column in columns[:20])


def _cannot_tell(table: Table, role: str, likely: Columns | None) -> LineError:
    problem = f"cannot tell which of {_listed(table.names)} holds the {role}"
    cause = "Each word needs a tag, and offsets into a text are not read."
    advice = f"Say so, as in {likely.option()}." if likely else cause
    kind = NoLabels if role == "labels" and not likely else LineError
    return kind(table.start, f"{problem}. {advice}{if_pairs(table)}")
