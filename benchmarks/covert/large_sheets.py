"""A large study through the command line: CPU time and peak memory of each command.

The sheets are written to a temporary folder, and take two bytes a cell.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from chary import covert


def timed(line):
    arguments = [sys.executable, "-m", "chary", "covert", *shlex.split(line)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"chary covert {line} failed")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{line.split()[0]:8} {seconds:6.1f} s {usage.ru_maxrss / 1024:6.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factors", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=20_000)
    options = parser.parse_args()
    oracle = covert.planted(options.factors, 20, 5, noise=0.5)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        timed(
            f"design --factors {options.factors} --budget {options.rows} --labs 2 "
            "--max-degree 5 --max-terms 20"
        )
        study = covert.Study.load("study.chary")
        for lab, sheet in enumerate(study.sheets, 1):
            with (
                Path(f"sheets/lab-{lab}.csv").open("rb") as blank,
                Path(f"filled-{lab}.csv").open("wb") as filled,
            ):
                filled.write(next(blank))
                for line, result in zip(blank, oracle(sheet), strict=True):
                    filled.write(line.rstrip() + b"%.4f\r\n" % result)
        del study, sheet  # a child's peak memory starts from its parent's
        timed("analyze study.chary filled-1.csv filled-2.csv")
        found = covert.Model.load("study-finding/model.chary").polynomial.terms
        print(f"terms found: {len(found.keys() & oracle.terms.keys())} of {len(oracle.terms)}")


if __name__ == "__main__":
    main()
