"""A sweep's request: a space expanded over its corpora, which grows if it is a search."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from raybeam.config.keys import spell
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.spaces.space import MAX_RUNS, Space
from raybeam.store.encoders import find_encoder
from raybeam.store.folder import read_search, write_search
from raybeam.store.repair import retire
from raybeam.store.schema import RESULTS, Row
from raybeam.sweeps.defaults import Defaults, going_on, stored_sweep
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.sampling import Sampler
from raybeam.tasks.corpora import Data
from raybeam.training.launch import Leased
from raybeam.training.request import Request, open_inputs


@dataclass(frozen=True)
class Plan(Request):
    sampler: Sampler | None = None  # of a search, whose `runs` grow as it draws
    resumed: list[str] | None = None  # a stored sweep's defaults, if they are not today's

    @classmethod
    def of(cls, space: Space, data: Sequence[Data], out: str, command: str = "") -> Self:
        """Check the results folder, the space and the data. Nothing is started or written."""
        folder, datasets = open_inputs(space, data, out)
        stored = stored_sweep(space, datasets, folder)
        corpora = [Defaults(dataset, space, stored) for dataset in datasets.values()]
        space = going_on(space, stored)
        points = [(one.dataset, point) for one in corpora for point in one.points(space)]
        if (size := len(datasets) * space.size if space.search else len(points)) > MAX_RUNS:
            raise InputError(f"The sweep has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        for encoder in filter(None, {point.config.encoder for _, point in points}):
            with suppress(InputError):  # runs that have finished need none
                find_encoder(folder.storage, encoder)
        kept = next((one.shared for one in corpora if one.departs(space)), None)
        resumed = None if kept is None else [f"{key}={spell(kept[key])}" for key in kept]
        if sampler := Sampler(space, space.search, corpora) if space.search else None:
            sampler.load(folder)
            sampler.draw_at_random()
            runs = [run for run, _, _ in sampler.drawn()]
        else:
            runs = [space.run(p, d.name, d.fingerprint, len(datasets) > 1) for d, p in points]
        return cls(space, datasets, folder, runs, command, sampler=sampler, resumed=resumed)

    @property
    def prunes(self) -> bool:
        return self.space.search is not None and self.space.search.scheduler != "none"

    def check_placement(self, placement: Placement) -> None:
        if placement.stack and (self.prunes or self.undrawn()):
            raise InputError(
                "--stack must know its runs and their epochs in advance, "
                "so it works with neither Optuna nor a scheduler."
            )

    def is_done(self, result: Row) -> bool:
        """A pruned run is done only for a search with a scheduler. Any other plan continues it."""
        return result.get("status") in RESULTS if self.prunes else super().is_done(result)

    def missing(self, results: list[Row] | None = None) -> list[Run]:
        """The longest come first, so that few cores idle at the end.

        A scheduler favours the runs that come early, so a search keeps the order of drawing.
        """
        missing = super().missing(results)
        return missing if self.sampler else sorted(missing, key=self.work, reverse=True)

    def undrawn(self) -> list[Run]:
        return self.sampler.stand_ins() if self.sampler else []

    def possible_runs(self) -> list[Run]:
        return [*self.runs, *(self.sampler.span() if self.sampler else ())]

    def lease_ids(self, runs: Sequence[Run]) -> list[str]:
        return [*super().lease_ids(runs), *([self.sampler.sweep_id] if self.sampler else [])]

    def notices(self) -> Iterator[str]:
        if self.resumed is not None:
            yield (
                f"This folder holds {self.space.name} already, so it goes on with the defaults "
                f"that it began with: {' '.join(self.resumed)}. To start anew, name a recipe."
            )
        yield from super().notices()

    def draws(self, leased: Leased) -> Iterator[list[Run]]:
        """Draw a sample whenever one is asked for, and yield its runs that are missing."""
        while self.sampler and any(series.left for series in self.sampler.series):
            known, folder = {run.id for run in self.runs}, leased.folder
            new = {r.id: r for r in self.sampler.draw_from_results(folder) if r.id not in known}
            self.runs[:] = [run for run, _, _ in self.sampler.drawn()]
            self.record()
            leased.extend(new)
            ended = folder.read_runs(new)
            missing = [run for run in new.values() if not self.is_done(ended.get(run.id, {}))]
            retire(folder, [run.id for run in missing])
            yield missing

    def record(self) -> None:
        """Runs that have ended stay in a search, even if it now asks for fewer samples."""
        if not self.sampler:
            super().record()
            return
        stored = read_search(self.folder, sweep_id := self.sampler.sweep_id)
        pairs = zip(self.sweep_rows(sweep_id), self.sampler.columns(), strict=True)
        if not (rows := [row | columns for row, columns in pairs]):
            return
        kept = self.folder.read_runs({row["run_id"] for row in stored} - {r.id for r in self.runs})
        rows += [row | {"search": rows[0]["search"]} for row in stored if row["run_id"] in kept]
        now, before = ([(row["run_id"], row["search"]) for row in x] for x in (rows, stored))
        if now != before:
            self.folder.create()
            write_search(self.folder, rows, stored)
