"""Lowers the corpus at a commit and in the working tree, and shows how the plans differ."""

import argparse
import difflib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.plan_diff.listing import without_names
from tests.plan_diff.machine_code import ARCHITECTURES, compiled_listing

ROOT = Path(__file__).parents[2]
OUTPUT = ROOT / "build" / "plan-diff"


def _git(*words):
    return subprocess.run(["git", *words], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def _lower_corpus(tree, folder, parts):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "tests.plan_diff.corpus", folder, *parts]
    subprocess.run(command, cwd=tree, env={**os.environ, "PYTHONPATH": str(tree)}, check=True)


def _plans_at(revision, parts):
    """The whole corpus of a commit is kept for the next run."""
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    whole, partial = OUTPUT / commit, OUTPUT / "before"
    if whole.exists():
        return whole
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=_git("archive", commit), check=True)
        if not Path(tree, "tests/plan_diff").exists():
            sys.exit(f"{revision} has no tests/plan_diff, so it cannot lower the corpus.")
        _lower_corpus(tree, partial, parts)
    return partial if parts else partial.rename(whole)


def differences(before, after, ignores_names):
    """A unified diff for each plan in the folder `after` that `before` lacks or has otherwise."""
    found = {}
    for path in sorted(after.iterdir()):
        texts = [file.read_text() if file.exists() else "" for file in (before / path.name, path)]
        old, new = map(without_names, texts) if ignores_names else texts
        if old != new:
            lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
            found[path.name] = "".join(difflib.unified_diff(*lines, f"a/{path.name}", f"b/{path.name}"))
    return found


def compiled_differences(before, after):
    """For each CUDA plan whose steps or machine code differ, the lines that do, with their kernels' names."""
    found = {}
    for path in sorted(path for path in after.iterdir() if path.suffix in ARCHITECTURES):
        texts = [file.read_text() if file.exists() else "" for file in (before / path.name, path)]
        if texts[0] == texts[1]:
            continue
        old, new = (compiled_listing(text, ARCHITECTURES[path.suffix]).splitlines() for text in texts)
        changed = [
            f"-{was}\n+{now}\n"
            for was, now in itertools.zip_longest(old, new, fillvalue="")
            if was.split("//")[0] != now.split("//")[0]
        ]
        if changed:
            found[path.name] = "".join([f"{path.name}\n", *changed])
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.plan_diff", description=__doc__)
    parser.add_argument("parts", nargs="*", help="only plans whose names hold one of these, such as .h100")
    parser.add_argument("--base", default="HEAD", help="the commit to compare with")
    parser.add_argument("--ignore-names", action="store_true", help="ignore comments and kernels' names")
    parser.add_argument("--compiled", action="store_true", help="compare CUDA plans by their machine code")
    options = parser.parse_args()
    before, after = _plans_at(options.base, options.parts), OUTPUT / "after"
    _lower_corpus(ROOT, after, options.parts)
    count = sum(not options.compiled or path.suffix in ARCHITECTURES for path in after.iterdir())
    if not count:
        sys.exit(f"No {'CUDA ' * options.compiled}plan's name holds {' or '.join(options.parts)}.")
    if options.compiled:
        found = compiled_differences(before, after)
    else:
        found = differences(before, after, options.ignore_names)
    report = OUTPUT / "plans.diff"
    report.write_text("".join(found.values()))
    print(*found, f"{len(found)} of {count} plans differ" + (f": see {report}" if found else ""), sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
