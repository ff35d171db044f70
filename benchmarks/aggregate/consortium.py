"""Six sites average a ResNet-18 over HTTP while one joins late, one rotates its key, one is killed.

Every party is a process that runs the commands of the guide. In place of gradient steps, each
site moves every tensor by an amount of its own, so the final model can be checked exactly.

python -m benchmarks.aggregate.consortium [--model FILE.safetensors] [--private]
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np

from chary import aggregate

SITES = ["north", "south", "east", "west", "central", "lake"]
COMMAND = [sys.executable, "-m", "chary", "aggregate"]
TRAINER = """
import os, signal

def train(model, number):
    site = int(os.environ["SITE"])
    if (site, number) == (3, 4) and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    step = lambda array: 10 if array.dtype.kind == "i" else site / 1024
    return {name: array + step(array) for name, array in model.items()}, 100 + site, {"site": site}
"""


def chary(line):
    print(f"$ chary aggregate {line}")
    return json.loads(subprocess.check_output([*COMMAND, *line.split(), "--json"]))


def train(model, sites, rounds, plan_options, accept=""):
    """Run `serve` up to `rounds`. Returns who was in each round that it played."""
    chary(f"plan {len(sites)} --like {model} {plan_options} --out plan.chary")
    with ExitStack() as stack:

        def start(line, **options):
            process = subprocess.Popen([*COMMAND, *line.split(), "--plan=plan.chary"], **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def join(site):
            line = f"join {url} --identity {site}.key --train trainer.py:train {accept}"
            environment = {**os.environ, "SITE": str(SITES.index(site))}
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            return start(f"{line} --out {site}.safetensors", env=environment, **quiet)

        serve = f"serve --model {model} --rounds {rounds} --out final.safetensors --port 0"
        hub, joined, included, absent = start(serve, stderr=subprocess.PIPE, text=True), [], [], []
        for line in hub.stderr:
            print(line, end="")
            if line.startswith("Listening"):
                url = line.split()[-1]
                joined = [join(site) for site in sites]
            elif line.startswith("Missed the keys stage: 'west'"):
                joined.append(join("west"))
            elif line.startswith("Not in the sum"):
                absent = re.findall(r"'(\w+)'", line)
            elif re.match(r"Round \d+:", line):
                included.append([SITES.index(site) for site in sites if site not in absent])
                absent = []
        assert hub.wait() == 0
        assert [process.wait() for process in joined].count(0) == len(sites)
    return included


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="by default timm/resnet18.a1_in1k is downloaded")
    parser.add_argument("--private", action="store_true", help="add differential privacy")
    options = parser.parse_args()
    if options.model is None:
        from huggingface_hub import hf_hub_download

        options.model = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    source, first = options.model.resolve(), aggregate.load_arrays(options.model)
    plan = "--min-weight 100 --max-weight 200"
    if options.private:
        plan = "--epsilon 8 --clip-norm 0.01 --rounds 5"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("trainer.py").write_text(TRAINER)
        Path(model := "model.safetensors").symlink_to(source)
        for site in SITES:
            chary(f"identity {site}")
        chary(f"roster {' '.join(f'{site}.pub' for site in SITES[:5])} --out roster.chary")
        included = train(model, SITES[:5], 2, plan)
        chary("rotate south.key")
        revised = chary("roster lake.pub south.pub --from roster.chary --out roster.chary")
        included += train(model, SITES, 5, plan, f"--accept {revised['fingerprint']}")
        final, lake = (aggregate.load_arrays(f"{name}.safetensors") for name in ("final", "lake"))
    assert all(
        np.array_equal(final[n], lake[n]) and final[n].dtype == first[n].dtype for n in first
    )
    floats = [name for name in first if first[name].dtype.kind == "f"]
    moved = sum(np.average(each, weights=np.add(each, 100)) for each in included) / 1024
    gap = max(np.abs(final[name] - first[name].astype(float) - moved).max() for name in floats)
    steps = {int(final[name] - first[name]) for name in first if name not in floats}
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{sum(array.size for array in first.values()):,} values in {len(first)} tensors.")
    print(f"Sites in each round: {list(map(len, included))}. Counters moved by {steps}.")
    if not options.private:
        print(f"Largest gap to plain averaging: {gap:.2g}.")
    print(f"All parties: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds.")
    print(f"The largest process: {usage.ru_maxrss // 1024} MiB.")


if __name__ == "__main__":
    main()
