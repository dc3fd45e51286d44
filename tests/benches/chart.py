"""Draws the README's table of speed-ups.

python3 tests/benches/chart.py > docs/headline.svg
"""

import html
import math
import re
from pathlib import Path

README = Path(__file__).resolve().parents[2] / "README.md"
# In pixels: where 1× is, what a doubling adds, and the height of a row.
ORIGIN, DOUBLING, ROW = 560, 60, 26
COLOURS = {"H100": "#2f7d32", "CPU": "#1f5fa8"}


def position(ratio: float) -> float:
    """On a logarithmic axis."""
    return ORIGIN + DOUBLING * math.log2(ratio)


def text(x: float, y: float, anchor: str, words: str) -> str:
    """A label, without Markdown's marks."""
    words = html.escape(words.replace("`", ""))
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def main() -> None:
    """A bar is solid up to its row's least ratio, and pale up to the greatest.

    A loss points to the left.
    """
    lines = [line for line in README.read_text().splitlines() if line.endswith("× |")]
    end = ROW * len(lines) + 10
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {end + 28}"'
        ' font-family="sans-serif" font-size="13">'
    )
    print('<rect width="100%" height="100%" fill="white"/>')
    for tick in (0.25, 0.5, 1, 2, 4, 8):
        print(f'<path d="M{position(tick):.0f} 8V{end}" stroke="#ccc"/>')
        print(text(position(tick), end + 17, "middle", f"{tick}×"))
    for at, (name, colour) in enumerate(COLOURS.items()):
        x = ORIGIN - 330 + 70 * at
        print(f'<rect x="{x}" y="{end + 7}" width="11" height="11" fill="{colour}"/>')
        print(text(x + 15, end + 17, "start", name))
    for row, line in enumerate(lines):
        work, where, peer, speed_up = line.strip("| ").split(" | ")
        ratios, y = [float(one) for one in re.findall(r"[\d.]+", speed_up)], ROW * row
        for ratio, opacity in ((max(ratios), 0.35), (min(ratios), 1)):
            left, right = sorted((position(ratio), ORIGIN))
            print(
                f'<rect x="{left:.0f}" y="{y + 14}" width="{right - left:.0f}" height="17"'
                f' fill="{COLOURS[where]}" opacity="{opacity}"/>'
            )
        label = f"{work.split(',')[0]}, against {peer}"
        print(text(position(min(1, *ratios)) - 8, y + 27, "end", label))
        print(text(position(max(1, *ratios)) + 6, y + 27, "start", speed_up))
    print("</svg>")


if __name__ == "__main__":
    main()
