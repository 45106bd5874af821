"""Presents finished contests as plain data, as a table and as a bar chart."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any
from xml.sax import saxutils

from benchmarks.contest import Contest


def summarize(contest: Contest, matmul_flops: float) -> dict[str, Any]:
    """One workload's part of the --json output, from which the table and chart are drawn."""
    limit = matmul_flops / sum(contest.workload.layer_flops())
    rows = {}
    for name, entry in contest.entries.items():
        speed = entry.median("tokens_per_second")
        rows[name] = {
            "tokens_per_second": speed,
            "peak_mib": entry.median("peak_mib"),
            "first_step_seconds": entry.median("first_step_seconds"),
            "share_of_limit": speed / limit if speed else None,
            "flags": entry.contender.flags(contest.workload),
            "plan": entry.plan,
            "runs": [dataclasses.asdict(run) for run in entry.runs],
            "error": entry.error,
        }
    return {
        "workload": dataclasses.asdict(contest.workload),
        "limit_tokens_per_second": limit,
        "contenders": rows,
        "ratios": [dataclasses.asdict(ratio) for ratio in contest.ratios],
    }


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _aligned(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return ["  " + "  ".join(map(format, row, forms)).rstrip() for row in rows]


def table(results: Mapping[str, Any]) -> str:
    rates = (f"{name} {rate / 1e9:,.0f}" for name, rate in results["matmul_flops"].items())
    lines = [
        f"{results['device']}, {results['precision']}, {results['cores']} cores; "
        f"matrix-multiply GFLOP/s: {', '.join(rates)}"
    ]
    for workload, summary in results["workloads"].items():
        rows = [["", "tokens/s", "peak MiB", "first step s", "of limit", "runs", ""]]
        for name, row in summary["contenders"].items():
            plan = row["plan"]
            rows.append(
                [
                    name,
                    _cell(row["tokens_per_second"], ",.1f"),
                    _cell(row["peak_mib"], ",.0f"),
                    _cell(row["first_step_seconds"], ".1f"),
                    _cell(row["share_of_limit"], ".0%"),
                    "failed" if row["error"] else str(len(row["runs"])),
                    f"{plan['schedule']} {plan['partition']}" if plan else "",
                ]
            )
        limit = summary["limit_tokens_per_second"]
        lines += ["", f"{workload} (limit: {limit:,.1f} tokens/s)", *_aligned(rows, "<>>>>><")]
        ratios = [
            [
                ratio["title"],
                "-" if ratio["value"] is None else f"{ratio['value']:.2f}x",
                f"{ratio['baton'] or '-'} / {ratio['python'] or '-'}",
                ratio["note"],
            ]
            for ratio in summary["ratios"]
        ]
        if ratios:
            lines += ["", *_aligned(ratios, "<><<")]
    return "\n".join(lines)


def svg(results: Mapping[str, Any]) -> str:
    """Tokens/s as bars, fastest first, with each workload's limit as a grey bar."""
    left, span, step = 220, 420, 22
    shapes = []
    y = 0

    def text(x: float, content: str, attributes: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}" {attributes}>{saxutils.escape(content)}</text>')

    for workload, summary in results["workloads"].items():
        y += step + 6
        text(10, f"{workload}: tokens per second", 'font-weight="bold"')
        bars = [(summary["limit_tokens_per_second"], "matrix-multiply limit", "#bbbbbb")]
        for name, row in summary["contenders"].items():
            if row["tokens_per_second"]:
                colour = "#0072b2" if name.startswith("baton") else "#e69f00"
                bars.append((row["tokens_per_second"], name, colour))
        for speed, name, colour in sorted(bars, reverse=True):
            y += step
            width = span * speed / max(bars)[0]
            text(left - 8, name, 'text-anchor="end"')
            shapes.append(
                f'<rect x="{left}" y="{y - 13}" width="{width:.1f}" height="16" fill="{colour}"/>'
            )
            text(left + width + 6, f"{speed:,.0f}")
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + span + 80}" '
            f'height="{y + step}" font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
