"""A virtual environment for each peer, since their requirements conflict."""

import os
import subprocess
import sys
from dataclasses import dataclass

from benchmarks.peers.metering import Failure


@dataclass(frozen=True)
class Environment:
    name: str
    python: str
    requirements: tuple[str, ...]

    def install(self, folder, log):
        """Return its interpreter. pip leaves alone what is already there."""
        python = folder / self.name / "bin" / "python"
        if not python.exists():
            variable = "PYTHON" + self.python.replace(".", "")
            base = os.environ.get(variable, f"python{self.python}")
            creation = [base, "-m", "venv", "--without-pip", folder / self.name]
            _run(creation, log, f"it needs python{self.python} on the PATH, or in {variable}")
        pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
        _run([*pip, "install", *self.requirements], log, "it could not be installed")
        return python


def _run(command, log, fault):
    # With PYTHONPATH, pip would take the packages there for installed.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with log.open("w") as output:
        try:
            subprocess.run(command, env=variables, stdout=output, stderr=output, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Failure(fault) from error


FATE = Environment("fate", "3.11", ("pyfate==2.2.0", "torch==2.13.0", "pandas==2.1.4"))
SPU = Environment("spu", "3.11", ("spu==0.9.5",))
# On Python 3.11 there is only an older and slower release.
HEU = Environment("heu", "3.10", ("sf-heu==0.6.0b0",))
PHE = Environment("phe", "3.11", ("phe==1.5.0", "gmpy2", "numpy"))
OPENMINED = Environment("openmined", "3.11", ("openmined-psi==2.0.6", "numpy"))
FLOWER = Environment("flower", "3.11", ("flwr==1.42.0",))
ALL = (FATE, SPU, HEU, PHE, OPENMINED, FLOWER)
