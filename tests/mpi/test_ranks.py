"""Real jobs of two and three ranks."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("pylops_mpi")), reason="needs mpiexec and the mpi extra")


def job(ranks, script, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, str(script), *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, timeout=400, env=environment)


@pytest.mark.parametrize("ranks", [2, 3])
def test_results_equal_the_serial_ones(ranks, tmp_path):
    done = job(ranks, HERE / "agreement.py", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed") == (HERE / "agreement.py").read_text().count("@case")


@pytest.mark.parametrize("where", ["operator", "script"])
def test_an_error_on_one_rank_ends_all_with_its_message(where):
    done = job(2, HERE / "lone_failure.py", where)
    assert done.returncode != 0
    assert "the detector's file went away" in done.stderr


def test_the_guide(tmp_path):
    (script,) = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "docs" / "mpi.md").read_text(), re.DOTALL)
    (tmp_path / "guide.py").write_text(script)
    done = job(2, tmp_path / "guide.py")
    assert done.returncode == 0, done.stderr
    assert "alpha" in done.stdout
