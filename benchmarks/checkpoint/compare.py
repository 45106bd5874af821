"""Time against saved bytes, Baton beside torch.utils.checkpoint, as a table and an SVG."""

import argparse
import dataclasses
import html
import json
import os
import pathlib
import subprocess
import sys

import numpy as np

_MIB = 1 << 20
_COLORS = {"Baton": "#0b6bcb", "Python": "#c2570c"}
# Like Baton's allocator, these keep freed memory rather than fault it in again.
_TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclasses.dataclass(frozen=True)
class Point:
    setting: str
    seconds: float
    saved_bytes: int
    process_peak_bytes: int = 0

    @property
    def label(self) -> str:
        if self.setting.startswith("0."):
            return f"budget {float(self.setting):.0%}"
        return self.setting


def run(command: list[str], extra: dict[str, str] | None = None) -> list[Point]:
    environment = os.environ | (extra or {})
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment)
    return [Point(**json.loads(line)) for line in done.stdout.splitlines()]


def frontier(points: list[Point]) -> list[Point]:
    """The points that no other beats in both memory and time, by rising memory."""
    best: list[Point] = []
    for point in sorted(points, key=lambda p: (p.saved_bytes, p.seconds)):
        if not best or point.seconds < best[-1].seconds:
            best.append(point)
    return best


def table(series: dict[str, list[Point]]) -> str:
    peer = frontier(series["Python"])
    lines = [
        "| | Setting | Saved MiB | Seconds | Over its own none | Of Python's at equal memory |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for name, points in series.items():
        for p in points:
            equal = np.interp(
                p.saved_bytes, [q.saved_bytes for q in peer], [q.seconds for q in peer]
            )
            ratio = f"{p.seconds / equal:.0%}" if name == "Baton" else ""
            lines.append(
                f"| {name} | {p.label} | {p.saved_bytes / _MIB:.1f} | {p.seconds:.3f} "
                f"| {p.seconds / points[0].seconds - 1:+.1%} | {ratio} |"
            )
    return "\n".join(lines)


def plot(series: dict[str, list[Point]], title: str) -> str:
    every = [p for points in series.values() for p in points]
    right = 1.1 * max(p.saved_bytes for p in every)
    low, high = 0.95 * min(p.seconds for p in every), 1.05 * max(p.seconds for p in every)

    def x(size: float) -> int:
        return round(70 + 620 * size / right)

    def y(seconds: float) -> int:
        return round(380 - 330 * (seconds - low) / (high - low))

    def text(left: int, top: int, words: str, color: str = "#333") -> str:
        return f'<text x="{left}" y="{top}" fill="{color}">{html.escape(words)}</text>'

    parts = ['<rect width="720" height="430" fill="white"/>', text(380, 20, title)]
    parts += [text(380, 420, "MiB saved for backward"), text(45, 38, "seconds")]
    for size, seconds in zip(np.linspace(0, right, 6), np.linspace(low, high, 6), strict=True):
        parts.append(f'<path d="M{x(size)} 50V380M70 {y(seconds)}H690" stroke="#ddd"/>')
        parts += [
            text(x(size), 398, f"{size / _MIB:.0f}"),
            text(45, y(seconds) + 4, f"{seconds:.2f}"),
        ]
    for row, (name, points) in enumerate(series.items()):
        color = _COLORS[name]
        line = " ".join(f"{x(p.saved_bytes)},{y(p.seconds)}" for p in frontier(points))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{color}"/>')
        parts.append(text(650, 68 + 16 * row, name, color))
        for p in points:
            parts.append(
                f'<circle cx="{x(p.saved_bytes)}" cy="{y(p.seconds)}" r="4" fill="{color}"/>'
            )
            parts.append(text(x(p.saved_bytes), y(p.seconds) - 8, p.label, color))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 430" font-family="sans-serif"'
    return "\n".join([head + ' font-size="12" text-anchor="middle">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {
        "layers": 12,
        "width": 768,
        "context": 128,
        "microbatch": 2,
        "threads": 2,
        "repeats": 3,
    }
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--svg", default="recomputation.svg", help="where the plot goes")
    parser.add_argument("--no_resident", action="store_true", help="skip peak resident memory")
    flags = parser.parse_args()
    shared = [f"--{name}={getattr(flags, name)}" for name in sizes]
    sweep = os.environ["BATON_SWEEP"]
    series = {
        "Baton": run([sweep, *shared]),
        "Python": run([sys.executable, "-m", "benchmarks.checkpoint.peer", *shared], _TUNED_MALLOC),
    }
    title = (
        f"{flags.layers} layers of width {flags.width}, {flags.microbatch} x {flags.context} tokens"
    )
    print(f"{title}, forward and backward\n\n{table(series)}\n")
    svg = pathlib.Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), flags.svg)
    svg.write_text(plot(series, title))
    print(f"Plot: {svg}")
    if flags.no_resident:
        return
    deep = [sweep, "--layers=24", "--width=128", "--context=256", "--microbatch=16", "--repeats=2"]
    none, full = (run([*deep, f"--settings={s}"])[0].process_peak_bytes for s in ("none", "full"))
    print(
        f"Peak resident memory, 24 layers of width 128, 16 x 256 tokens: {none / _MIB:.0f} MiB, "
        f"and {full / _MIB:.0f} MiB ({full / none:.0%}) with full recomputation"
    )


if __name__ == "__main__":
    main()
