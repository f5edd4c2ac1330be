"""Installs the committed project as a user would, from a wheel and from git, and runs the demo."""

import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
URL = f"git+{ROOT.as_uri()}"

for source in ("wheel", "git URL"):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)

        def run(program, *arguments, folder=folder):
            subprocess.run([Path(folder, "env/bin", program), *arguments], cwd=folder, check=True)

        target = URL
        if source == "wheel":
            run("pip", "wheel", "--quiet", "--no-deps", URL)
            [target] = Path(folder).glob("*.whl")
        run("pip", "install", "--quiet", target)
        run("vfl", "demo")
        print(f"\nThe demo ran from a {source}.\n", flush=True)
