"""Finding a stored model's plug-ins among the files and objects that the user has given."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from raybeam.assets import registry
from raybeam.assets.plugins.definitions import are_alike
from raybeam.assets.plugins.files import PluginFile, split_name, using_plugins
from raybeam.assets.plugins.objects import PluginObject
from raybeam.config.keys import Config
from raybeam.data.encoding import Vocabulary
from raybeam.errors import InputError
from raybeam.store.storage import Storage
from raybeam.text import user_path
from raybeam.training.plugin_check import decodes_as_stored
from raybeam.training.records import CHECK_FILE


@contextmanager
def given_code(
    model: Storage, config: Config, vocabulary: Vocabulary, code: Iterable[str | PluginFile]
) -> Iterator[None]:
    """Let the block load the model and the task from `code`, and from nowhere else.

    A hash of live code differs between versions of Python, and with any variable that it reaches.
    So code with another hash is accepted if it has the recorded source and passes the stored check.
    """
    given = [PluginFile.read(user_path(one)) if isinstance(one, str) else one for one in code]
    names = [name for kind, name in config.plugins.items() if kind in ("model", "task")]
    found = {name: _find(name, given, model) for name in names}
    unsure = [split_name(name)[1] for name in names if found[name].hash != registry.hash_of(name)]
    plugins = [_standing_for(name, file) for name, file in found.items()]
    with using_plugins(plugins):
        if unsure and not decodes_as_stored(config, vocabulary, model.read(CHECK_FILE)):
            raise InputError(
                f"{' or '.join(unsure)} does not compute what it did in training. Give its "
                "variables the values that they had then. A copy in code/ has no values, so it "
                "may need the class itself or its own file."
            )
        yield
    registry.register(*plugins)  # decoding asks the classes about themselves


def _standing_for(name: str, file: PluginFile) -> PluginFile:
    """Code with another hash may decode under this name, but `claim` lets no run train with it."""
    digest = registry.hash_of(name)
    return file if file.hash == digest else replace(file, hash=digest, is_new=False)


def _find(name: str, given: list[PluginFile], model: Storage) -> PluginFile:
    file_name, attribute, digest = split_name(name)
    if same := [file for file in given if file.hash == digest]:
        return same[0]
    for file in given:
        for candidate in _readings(file, file_name, attribute):
            records = replace(candidate, name=file_name).records().items()
            stored = ((model.read(f"code/{key}") or b"", text) for key, text in records)
            is_alike = model.read(CHECK_FILE) and all(are_alike(a, b) for a, b in stored)
            if candidate.hash == digest or is_alike:
                return candidate
    problem = "Give it with --code, or code= in Python"
    if any(file.name == file_name or f" {attribute}" in file.text for file in given):
        problem = "The code that was given differs from it"
    raise InputError(
        f"{attribute} needs the code in {file_name}, which is never run unasked. {problem}. "
        f"The model's folder has a copy in code/{file_name}; read it before you trust it."
    )


def _readings(file: PluginFile, file_name: str, attribute: str) -> Iterator[PluginFile]:
    """A file may be one that imports the user's modules, or one that defines an object."""
    if isinstance(file, PluginObject):
        yield file
    elif attribute in file.text:
        if file.identify().imported and file.name == file_name:
            yield file
        with suppress(InputError):
            yield PluginObject.of(file.load(attribute))
