"""Times the demo, and the flights from `init` to the report, beside the first release."""

import io
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import shell
from benchmarks.data import cost

RELEASE = "49bba10"
MOST = {"The demo": 1.2, "The flights": 8}
_CHECKOUT = Path(__file__).resolve().parents[1]


def _fedbeam(checkout: Path, *arguments: object) -> tuple[float, bytes]:
    """Returns a command's seconds and output. `python -m` takes the packages of its folder."""
    words, start = [sys.executable, "-m", "launch", *map(str, arguments)], time.perf_counter()
    done = subprocess.run(words, cwd=checkout, capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout


def measure(scratch: Path, repeats: int) -> str:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=_CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / RELEASE, filter="data")
    flights = shell.datasets() / "nycflights" / "nycflights.csv.gz"
    seconds: dict[tuple[str, Path], list[float]] = {}
    checkouts = scratch / RELEASE, _CHECKOUT
    for number, checkout in enumerate(checkouts * repeats):  # In turn, so that both meet any load.
        config = scratch / f"{number}.yaml"
        guess = _fedbeam(checkout, "init", flights, "--label=arr_delay", "--client=tailnum")
        config.write_bytes(guess[1])
        for name, words in zip(MOST, (["demo"], ["run", f"--config={config}"]), strict=True):
            output = scratch / f"{words[0]}-{number}"
            took, _ = _fedbeam(checkout, *words, f"--output={output}")
            seconds.setdefault((name, checkout), []).append(took)
    lines = []
    for name, most in MOST.items():
        before, now = (statistics.median(seconds[name, checkout]) for checkout in checkouts)
        finding = f"- {name}: {now:.1f} s against {before:.1f} s, {now / before:.2f} times as long"
        lines.append(cost.verdict(finding, f"at most {most} times", now <= most * before))
    return "\n".join(lines)


def main(argv: Sequence[str]) -> int:
    counts = shell.parse_counts("whole_run", __doc__, {"repeats": 3}, argv)
    return shell.print_measured(measure, counts)


if __name__ == "__main__":
    shell.launch(main)
