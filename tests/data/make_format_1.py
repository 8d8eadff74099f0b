"""Writes the stored run folder: `python -m tests.data.make_format_1`.

Once a release has written this format, a change that needs this script needs a new version.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import purerl as rl
from tests.host_helpers import fit, signal_at

folder = Path(__file__).parent / "format-1"
shutil.rmtree(folder, ignore_errors=True)
with tempfile.TemporaryDirectory() as out:  # Orbax notes where it wrote
    with contextlib.suppress(KeyboardInterrupt):
        fit(out=out, callback=signal_at(400), tensorboard=False)
    shutil.copytree(out, folder, ignore=shutil.ignore_patterns(".lock"))
run, obs = rl.load(folder), [0.1, -0.2, 0.05, 0.3]
expected = {
    "steps": run.steps,
    "obs": obs,
    "q_values": run.policy.q_values(np.float32(obs)).tolist(),
}
folder.with_suffix(".json").write_text(json.dumps(expected) + "\n")
