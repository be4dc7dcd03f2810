"""Training."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from ._data import Data, source
from ._errors import Interrupted, InvalidError
from ._model import Model
from ._options import StrPath, sorted_out, texts, whole
from ._reports import Report
from ._run import Run
from ._spec import Spec


def train(
    spec: Spec | StrPath,
    data: Data,
    *,
    out: StrPath | None = None,
    seed: int | None = None,
    from_: Model | StrPath | None = None,
    resume: bool = False,
    report: StrPath | None = None,
    **options: Any,
) -> Model:
    """Trains a spec on trajectories, of which it holds some out, and gives the best model by validation.

    Args:
        spec: a `Spec`, a file, or the name of a shipped spec such as `"quick"`.
        data: paths, an array, a dictionary of arrays, or an xarray object.
        out: a folder to keep the run in. Without it, a temporary one is kept only if the run does not end well.
        from_: a model whose weights to start from, such as `"pretrained"`.
        resume: whether to continue the run in `out`.
        report: an `.html` file for curves and rollouts.
        **options: those of `discoc train`, such as `axes`, `boundary`, `steps`, `minutes`, `rate`, `device` and `overwrite`.

    Raises:
        Interrupted: on Ctrl-C, once the run is saved.
    """
    own = ["out", "seed", "from_", "resume", "report"]
    reading, training, running = sorted_out(options, "reading", "training", "run", own=own)
    if resume and (out is None or running.get("overwrite")):
        raise InvalidError("`resume` needs the folder of the run as `out`, and no `overwrite`")
    spec = spec if isinstance(spec, Spec) else Spec(spec)
    native = source(data, reading).native
    folder = Path(tempfile.mkdtemp(prefix="discoc-") if out is None else out)
    try:
        with tempfile.TemporaryDirectory() as scratch, Run(**running) as run:
            if isinstance(from_, Model):
                start = Path(scratch, "model.safetensors")
                from_.save(start)
                from_ = start
            given = whole(seed=seed) | {"out": folder, "from": from_, "resume": resume, "report": report}
            trained, summary = spec._native.train(run, native, texts(training), given)
    except BaseException as fault:
        is_saved = any(folder.glob("*.safetensors"))
        if out is None and not is_saved:
            shutil.rmtree(folder)
        if is_saved and isinstance(fault, KeyboardInterrupt):
            raise Interrupted(folder) from None
        raise
    if out is None:
        shutil.rmtree(folder)
    return Model(trained, Report(*summary))
