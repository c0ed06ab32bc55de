"""Finding the class that describes a run's task, also where a plug-in is no `TaskBase`."""

from collections.abc import Sequence

from raybeam.config.keys import Config
from raybeam.data.encoding import Vocabulary
from raybeam.tasks.base import Measures, Output, Sentences, TaskBase
from raybeam.tasks.parsing import Parsing
from raybeam.tasks.tagging import Labelling


class PluginTask(TaskBase):
    """Measures such a plug-in as a parser if it gives heads, and otherwise as a tagger."""

    @staticmethod
    def measure(gold: Sentences, outputs: Sequence[Output], vocabulary: Vocabulary) -> Measures:
        like = Labelling if outputs[0].heads is None else Parsing
        return like.measure(gold, outputs, vocabulary)

    @staticmethod
    def look_up(train: Sentences, sentences: Sentences) -> list[Output]:
        return (Parsing if train[0].heads else Labelling).look_up(train, sentences)


def task_class(config: Config) -> type[TaskBase]:
    task = config.component("task").load()
    return task if isinstance(task, type) and issubclass(task, TaskBase) else PluginTask


def move_names(config: Config, labels: Sequence[str]) -> list[str]:
    """Any plug-in may define `move_names` too."""
    return list(getattr(config.component("task").load(), "move_names", list)(labels))
