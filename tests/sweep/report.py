"""What a sweep prints."""

import statistics

from benchmarks.report import hardware, milliseconds

SLOW = 0.5


def describe(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def _label(result):
    shapes = " ".join(
        f"{name}={'x'.join(map(str, shape))}" for name, shape in result["shapes"].items() if shape
    )
    return f"{result['name']}: {'grad of ' * result['grad']}{result['call']} {shapes}".rstrip()


def _table(results, worst):
    rows = sorted(results, key=lambda result: result["speedup"])[:worst]
    return [
        "| x JAX |  zyxf, ms |   JAX, ms | Size  | Call",
        "| ----: | --------: | --------: | ----- | ---",
        *(
            f"| {row['speedup']:5.2f} | {milliseconds(row['zyxf_ms']):>9} | {milliseconds(row['jax_ms']):>9} "
            f"| {row['size']} | {_label(row)}"
            for row in rows
        ),
    ]


def text(run, worst):
    results = run["results"]
    timed = [result for result in results if result.get("passed") and "speedup" in result]
    lines = [f"zyxf {run['version']} on {hardware(run)}, against JAX {run['jax_version']}", ""]
    lines += [*_table(timed, worst), ""]
    for size in dict.fromkeys(result["size"] for result in timed):
        speeds = [result["speedup"] for result in timed if result["size"] == size]
        mean, slow = statistics.geometric_mean(speeds), sum(speed < SLOW for speed in speeds)
        lines.append(
            f"{size.title()}: a geometric mean of {mean:.2f} over {len(speeds)}, with {slow} under {SLOW}."
        )
    counts = {
        "Timed, but with values that are known to differ from JAX's": sum(r["error"] is None for r in timed),
        "Refused by JAX": sum("refused" in result for result in results),
        "Calls with no array of such a size or layout to time": len(run["untimed"]),
    }
    lines += [f"{title}: {count}." for title, count in counts.items() if count]
    for result in results:
        if not result.get("passed", True):
            reason = result.get("failure") or f"an error of {result['error']:.1e}"
            lines.append(f"FAILED, and left out of the figures: {_label(result)}: {reason}")
    return "\n".join(lines)
