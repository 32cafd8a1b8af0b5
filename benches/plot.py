"""Draws how latencies are spread: plot.py SAMPLES.json PLOT.svg. The samples are lists of seconds, by name."""

import json
import math
import sys
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 720, 340, 60, 20, 700, 290
TICKS_MS = [0.25, 0.5, 1, 2, 4, 8, 16]
COLOURS = ["#666666", "#0072b2", "#009e73", "#d55e00"]


def x_of(millis: float) -> float:
    share = math.log(millis / TICKS_MS[0], TICKS_MS[-1] / TICKS_MS[0])
    return LEFT + (RIGHT - LEFT) * min(max(share, 0), 1)


def y_of(percent: float) -> float:
    return BOTTOM - (BOTTOM - TOP) * percent / 100


def label(x: float, y: float, words: str, anchor: str, colour: str = "#222222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(series: dict[str, list[float]]) -> str:
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for millis in TICKS_MS:
        parts.append(f'<path d="M{x_of(millis):.0f} {TOP}V{BOTTOM}" stroke="#dddddd"/>')
        parts.append(label(x_of(millis), BOTTOM + 18, f"{millis:g}", "middle"))
    for percent in range(0, 101, 25):
        parts.append(f'<path d="M{LEFT} {y_of(percent):.0f}H{RIGHT}" stroke="#dddddd"/>')
        parts.append(label(LEFT - 8, y_of(percent) + 4, f"{percent}%", "end"))
    parts.append(label(WIDTH / 2, HEIGHT - 10, "Share of runs of true that end within so many milliseconds", "middle"))
    for row, (name, samples) in enumerate(sorted(series.items(), key=lambda item: sum(item[1]))):
        ordered = sorted(samples)
        points = [f"{x_of(1000 * ordered[len(ordered) * step // 200]):.1f},{y_of(step / 2):.1f}" for step in range(200)]
        parts.append(f'<polyline points="{" ".join(points)}" fill="none" stroke="{COLOURS[row]}" stroke-width="2"/>')
        parts.append(label(RIGHT - 8, BOTTOM - 62 + 17 * row, name, "end", COLOURS[row]))
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])


Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())))
