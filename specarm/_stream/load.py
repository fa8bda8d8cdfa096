"""Making a filter from a checkpoint."""

from typing import Any

from specarm._files.atomic import File
from specarm._model import Model
from specarm._stream.checkpoint import read
from specarm._stream.fingerprint import fingerprint
from specarm._stream.nonstationary import NonStationaryARM
from specarm._stream.stationary import StationaryARM


def load(file: File, model: Model) -> Any:
    """Return the filter that ``save`` wrote to `file`, ready to go on.

    Parameters
    ----------
    file : str or path
        Nothing in it is unpickled.
    model : Model
        The model that the filter was made with; another is refused. Its engine and tolerances may differ.

    Returns
    -------
    NonStationaryARM or StationaryARM
    """
    if not isinstance(model, Model):
        raise TypeError(f"load takes the Model that the filter was made with; got {type(model).__name__}")
    model, comm = model._on_host, model.operator.domain.comm
    ours = fingerprint(model)
    with comm.agreed():
        statistics, state, extra = read(file, model, ours)
    comm.require_same(statistics.count, "the number of frames in their checkpoints")
    stream: Any = StationaryARM(model, state["alphas"], str(state["step"])) if state else NonStationaryARM(model)
    stream._statistics, stream.extra = statistics, extra
    if state:
        stream._restore(state)
    return stream
