"""The chart in docs/performance.md: a panel of bars for each measure."""

from benchmarks.rig import figure

_PANEL, _LABELS, _ROW, _TOP = 270, 76, 26, 40
_COLOURS = {"warlockd": "#5b3cc4", "RQ": "#d9822b"}


def draw(panels):
    rows = max(map(len, panels.values()))
    width, height = _LABELS + _PANEL * len(panels), _TOP + _ROW * rows + 34
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for column, (title, values) in enumerate(panels.items()):
        left = _LABELS + _PANEL * column + 8
        parts.append(f'<text x="{left}" y="24" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(values.items()):
            top, length = _TOP + _ROW * row, (_PANEL - 70) * value / max(values.values())
            colour = _COLOURS.get(name, "#aab")
            parts.append(f'<rect x="{left}" y="{top}" width="{length:.1f}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6:.1f}" y="{top + 14}">{figure(value)}</text>')
            if column == 0:
                parts.append(f'<text x="{_LABELS}" y="{top + 14}" text-anchor="end">{name}</text>')
    note = "In colour: a process for each task. In grey: workers that are reused."
    parts.append(f'<text x="{_LABELS + 8}" y="{height - 12}" fill="#666">{note}</text>')
    return "\n".join([*parts, "</svg>\n"])
