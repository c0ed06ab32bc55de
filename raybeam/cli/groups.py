"""The options that belong together. Each function makes one value of its own."""

from typing import TYPE_CHECKING

from raybeam.cli import options as o
from raybeam.data.reading import DataRequest, Reading
from raybeam.runtime.options import ComputeOptions
from raybeam.sweeps.placement import MAX_WAIT_MINUTES, Placement

if TYPE_CHECKING:
    from raybeam.inference.loaded_model import LoadedModel


def files(
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
    units: o.Units = None,
) -> DataRequest:
    reading = Reading.asked(file_format, columns, label, hold_out, units)
    return DataRequest(None, reading, train, dev, test)


def compute(
    cuda_graphs: o.CudaGraphs = False, plain: o.Plain = False, threads: o.Threads = None
) -> ComputeOptions:
    return ComputeOptions(cuda_graphs, plain, threads)


def placement(
    address: o.Address = None,
    gpus_per_trial: o.GpusPerTrial = None,
    max_concurrent: o.MaxConcurrent = None,
    max_wait: o.MaxWait = MAX_WAIT_MINUTES,
    track: o.Track = None,
    stack: o.Stack = None,
) -> Placement:
    size = int(stack) if stack and stack.isdecimal() and len(stack) < 10 else stack
    return Placement(address, gpus_per_trial, max_concurrent, max_wait, track, size)


def model(
    location: o.Model,
    beam_size: o.BeamSize = None,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> "LoadedModel":
    from raybeam.inference.loaded_model import LoadedModel

    reading = Reading.asked(file_format, columns)
    return LoadedModel.of(location, sweep, code, beam_size, decoder, reading)
