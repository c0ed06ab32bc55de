"""The manual: its links, its snippets, and its commands."""

import re
import shlex
from pathlib import Path

import yaml
from corpora import write_toy
from launches import in_process
from typer.main import get_command

import raybeam
from raybeam.cli import app
from raybeam.config.keys import Config, choices, parse_value
from raybeam.config.recipes import RECIPES, Profile
from raybeam.spaces.syntax import built_in_spaces, load_space, one_run, parse_assignments
from raybeam.store.schema import TABLES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    """The arguments of each call of raybeam, but for outlines of the syntax."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    calls = re.findall(r"(?:^ *|'|-- )raybeam ([^'#|>\n]*)", lines, re.M)
    return [shlex.split(call) for call in calls if "[" not in call]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def table(page, heading):
    """The rows of the first table under a heading, with the header first."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    return [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in lines
        if not line.startswith("|-")
    ]


def names(cell):
    return re.findall(r"`(.*?)`", cell)


def test_the_tables_of_keys_and_recipes_follow_config():
    def value(key, cell):
        return None if cell in ("none", "unused") else parse_value(key, cell.strip("`"))

    defaults = Config.resolve({}, Profile()).model_dump(exclude={"own_keys"})
    named = Config.resolve({"recipe": "fast"}).model_dump()
    (_, *keys), (header, *recipe_keys) = table("sweeps.md", "Keys"), table("sweeps.md", "Recipes")
    rows = {names(row[0])[0]: row for row in keys + recipe_keys}
    assert rows.keys() == defaults.keys()
    assert names(" ".join(header)) == list(RECIPES)
    for key, row in rows.items():
        assert value(key, row[1]) == defaults[key], key
        assert row in recipe_keys or value(key, row[2]) == named[key], key
        assert set(choices(key)) <= set(names(" ".join(row))), key
    for column, recipe in enumerate(RECIPES.values(), start=1):
        listed = {key: value(key, row[column]) for key, row in rows.items() if row in recipe_keys}
        assert {key: v for key, v in listed.items() if v is not None} == recipe


def download_no_encoder(monkeypatch):
    monkeypatch.setattr("raybeam.assets.encoders.stored_name", lambda name, _: f"{name}@{16 * '0'}")


def test_the_table_of_search_spaces(monkeypatch):
    download_no_encoder(monkeypatch)
    listed = {names(row[0])[0]: int(row[2]) for row in table("sweeps.md", "Search spaces")[1:]}
    assert listed == {name: len(load_space(name).points()) for name in built_in_spaces()}


def test_the_tables_of_columns():
    for name, schema in TABLES.items():
        listed = {column for row in table("results.md", f"`{name}/`") for column in names(row[0])}
        keys = set(Config.model_fields) if name in ("runs", "sweeps") else set()
        assert listed | keys == set(schema.names), name


def test_every_link_leads_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", p.read_text())]
    assert len(links) > 50
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), (page.name, link)
        assert not anchor or anchor in anchors(target), (page.name, link)


def test_every_command_has_flags_spaces_and_keys_that_exist(monkeypatch):
    download_no_encoder(monkeypatch)
    monkeypatch.setattr("raybeam.store.models.inits.stored_name", lambda *_: None)  # no such model
    monkeypatch.chdir(ROOT)
    calls = [call for page in PAGES for call in commands(page)]
    assert len(calls) > 30
    for name, *arguments in calls:
        given = get_command(app).commands[name].make_context(name, arguments).params
        keys = parse_assignments(given.get("keys") or [])
        if name == "train":
            assert one_run(keys).points()
        elif name == "sweep" and not re.search(r"\$|mine\.yaml", given["space"]):
            assert load_space(given["space"]).override(keys).points()


def test_the_search_spaces_of_the_manual(tmp_path):
    *grids, search = blocks(ROOT / "docs/sweeps.md", "yaml")
    assert (ROOT / "examples/optimizer.yaml").read_text().endswith(search)
    sizes = []
    for text in grids:
        (tmp_path / "space.yaml").write_text(text)
        sizes.append(len(load_space(str(tmp_path / "space.yaml")).points()))
    assert sizes == [12, 48 + 3 + 1]


def test_the_readme_from_a_corpus_to_tags(tmp_path, monkeypatch):
    """On a few sentences, in few updates, and without the sweeps."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raybeam.config.recipes.MIN_UPDATES", 1)
    write_toy(tmp_path / "DIR", sentences=8)
    Path("FILE").write_text("the fox ga\n")
    quick = [c for c in commands(ROOT / "README.md") if c[0] != "sweep" and "s3:" not in c[-1]]
    assert [call[0] for call in quick] == ["data", "train", "predict", "report"]
    results = [in_process(" ".join(call).replace("study", "mine")) for call in quick]
    assert [result.exit_code for result in results] == [0, 0, 0, 0]
    assert results[2].stdout.startswith("the\tDET/")
    assert Path("mine/report/index.html").exists()


def test_the_guide(tmp_path, monkeypatch, capsys):
    """On a few sentences, in one epoch, and without the sweep."""
    monkeypatch.chdir(tmp_path)
    words = ["Ada", "did", "n't", "visit", "London", ",", "sadly", "."]
    tags = ["PROPN", "AUX", "PART", "VERB", "PROPN", "PUNCT", "ADV", "PUNCT"]
    entities = {"Ada": "B-PER", "London": "B-LOC"}
    lines = {
        "tags": lambda i: f"{words[i]} {tags[i]}",
        "entities": lambda i: f"{words[i]} {entities.get(words[i], 'O')}",
        "treebank": lambda i: "\t".join(
            [str(i + 1), words[i], *"____", *(("4", "dep") if i != 3 else ("0", "root")), *"__"]
        ),
    }
    for folder, line in lines.items():
        sentences = ["".join(f"{line(i)}\n" for i in range(n)) for n in range(5, 9)]
        Path(folder).mkdir()
        Path(folder, "train.txt").write_text("\n".join(40 * sentences[1:]))
        Path(folder, "dev.txt").write_text("\n".join([sentences[0], sentences[0]]))
    Path("text.txt").write_text("Ada didn't visit London, sadly.\n")

    for call in commands(ROOT / "docs/guide.md"):
        if "choices" not in call:
            assert in_process(" ".join(call) + " epochs=1" * (call[0] == "train")).exit_code == 0
    capsys.readouterr()
    exec("".join(blocks(ROOT / "docs/guide.md", "python")), {})
    *spans, tree = capsys.readouterr().out.splitlines()
    assert spans == ["PER Ada", "LOC London"]
    assert eval(tree)[2:4] == [("n't", 4, "dep"), ("visit", 0, "root")]


def test_the_snippets_for_using_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    in_process("train model=simplified hidden_dim=32 epochs=2")
    variables = {}
    for code in blocks(ROOT / "docs/models.md", "python"):
        exec(code, variables)
    tagged, *streamed = map(eval, capsys.readouterr().out.splitlines())
    assert tagged == ["DET/subject", "NOUN/subject", "PART/subject", "VERB"]
    assert {at: label for new in streamed for at, label in new.items()} == dict(enumerate(tagged))


def test_the_snippets_for_extending():
    variables = {}
    for code in blocks(ROOT / "docs/extending.md", "python"):
        exec(code, variables)
    has_gradient = variables["model"].weight.grad.abs().sum(1) > 0
    assert has_gradient.nonzero().flatten().tolist() == [1, 2, 3, 4, 5, 7, 8, 9]


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == raybeam.__version__
