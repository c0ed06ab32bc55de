"""Finding the folder of the model that a user names."""

from dataclasses import replace

from raybeam.errors import InputError, suggest
from raybeam.store.folder import MARKER, ResultsFolder
from raybeam.store.model_files import CONFIG, VOCABULARY, WEIGHTS
from raybeam.store.storage import Storage


def find_model(location: str, sweep: str | None) -> Storage:
    """Return a model's folder. A results folder stands for its run with the best dev accuracy."""
    storage = Storage.at(location)
    names = storage.list() if storage.is_folder() else {}
    if MARKER in names:
        best = _best_run(ResultsFolder.open_existing(location), sweep)
        return replace(storage, root=storage.path(f"models/{best}"))
    if not names.keys() & {CONFIG, VOCABULARY, WEIGHTS}:
        raise InputError(f"{location} is neither a model's folder nor a results folder.")
    if sweep is not None:
        raise InputError(f"{location} is one model, so there is no sweep to choose from.")
    return storage


def _best_run(folder: ResultsFolder, sweep: str | None) -> str:
    asked, location = folder.read("sweeps"), folder.storage.location()
    if sweep is not None:
        names = list(asked.sweep.unique())
        asked = asked[(asked.sweep == sweep) | (asked.sweep_id == sweep)]
        if asked.empty:
            raise InputError(f"No sweep {sweep!r}. {suggest(sweep, names)}")
    runs = folder.read("runs").query("status == 'finished'")
    runs = runs[runs.run_id.isin(asked.run_id)]
    if runs.empty:
        raise InputError(f"{location} holds no finished run{f' of {sweep}' if sweep else ''} yet.")
    if runs.data_fingerprint.nunique() > 1:
        launches = asked.drop_duplicates("sweep_id").itertuples()
        choices = "".join(f"\n  {one.sweep_id}  {one.sweep} on {one.dataset}" for one in launches)
        problem = f"{location} holds runs on different data, whose accuracies cannot be compared."
        raise InputError(f"{problem} Choose a sweep by its name or id, with --sweep:{choices}")
    return str(runs.set_index("run_id").dev_accuracy.idxmax())
