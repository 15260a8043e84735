"""Installs the last commit as users do, from its git URL and as a wheel, and runs the demo.

It has a venv of its own, with no extras, so it also shows that the declared dependencies suffice.
"""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)


def check(home: Path) -> None:
    """Whether the venv at `home` has all of the package's files, and runs the demo."""
    installed = Path(sysconfig.get_path("purelib", "venv", {"base": home})) / "spikeenv"
    missing = [
        path
        for source, target in (("spikeenv", installed), ("encoders", installed / "encoders"))
        for path in subprocess.check_output(
            ["git", "ls-files"], cwd=ROOT / source, text=True
        ).split()
        if not (target / path).exists()
    ]
    if missing:
        sys.exit(f"The installed package lacks {missing}; see the packages in pyproject.toml.")
    folder = Path(tempfile.mkdtemp(dir=home))
    (folder / "encoders.py").write_text("raise SystemExit('the user\\'s encoders.py was imported')")
    for command in ([home / "bin/python", "-m", "spikeenv"], [home / "bin/spikeenv"]):
        run([*command, "demo", "--steps", "8"], cwd=folder)
        (folder / "demo.gif").unlink()  # which fails if none was written


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        home, clone = Path(name) / "venv", Path(name) / "clone"
        venv.create(home, symlinks=True, with_pip=True)
        python, constraints = home / "bin/python", ROOT / "requirements/constraints.txt"
        install = [python, "-m", "pip", "install", "--quiet", "--constraint", constraints]
        run([*install, "build", f"git+{ROOT.as_uri()}"])
        check(home)
        # In a clone, since a build writes beside the source, as an editable install may be doing.
        run(["git", "clone", "--quiet", ROOT, clone])
        run([python, "-m", "build", clone])
        run([*install, "--force-reinstall", "--no-deps", *clone.glob("dist/*.whl")])
        check(home)


if __name__ == "__main__":
    main()
