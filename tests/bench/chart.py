"""The README's bar chart, readable on a light or a dark page."""

from html import escape

_ROW, _LABELS, _BARS = 30, 190, 380
_TEXT = 'font-family="sans-serif" font-size="14" fill="#768390"'


def bar_chart(title, values):
    top, rows = max(values.values()), []
    for index, (name, value) in enumerate(values.items(), 1):
        y, width = index * _ROW + 6, round(_BARS * value / top)
        colour = "#2f81f7" if name.startswith("Tollhouse") else "#8b949e"
        rows += [
            f'<text x="{_LABELS - 10}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{width}" height="20" rx="2" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 8}" y="{y + 15}">{value:,.0f}</text>',
        ]
    size = f'width="{_LABELS + _BARS + 60}" height="{(len(values) + 1) * _ROW + 6}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {_TEXT}>',
            f'<text x="0" y="18" font-weight="bold">{escape(title)}</text>',
            *rows,
            "</svg>\n",
        ]
    )
