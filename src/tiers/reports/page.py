"""The report's HTML. Whatever is not `Markup` is escaped."""

import base64
import io
from collections.abc import Iterable
from html import escape

from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2330; background: #fff; margin: 0 auto;
  max-width: 1500px; padding: 1rem clamp(0.75rem, 3vw, 2.5rem) 3rem; overflow-wrap: anywhere }
h2 { border-top: 2px solid #1d2330; padding-top: 0.6rem; margin-top: 2.5rem }
h3 { margin: 1.8rem 0 0.4rem }
p { max-width: 52rem; color: #4a5160; margin: 0.4rem 0 }
.table { overflow-x: auto; margin: 0.6rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 0.3rem 0.8rem; border-bottom: 1px solid #dde0e6; text-align: right }
td { white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0; white-space: normal; min-width: 7rem }
.figures { display: grid; gap: 0.5rem 1rem; align-items: start; margin-top: 0.8rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)) }
.main { grid-template-columns: repeat(auto-fill, minmax(min(100%, 480px), 560px)) }
img { width: 100%; max-width: 560px; height: auto }
img.film { width: auto; max-width: 100% }
.answer { font-size: 1.15rem; color: inherit }
summary { cursor: pointer; color: #0b5c94; margin-top: 0.5rem }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, *children: object, **attributes: str) -> Markup:
    inside = "".join(c if isinstance(c, Markup) else escape(str(c)) for c in children)
    settings = "".join(f' {key.rstrip("_")}="{escape(text)}"' for key, text in attributes.items())
    return Markup(f"<{name}{settings}>" + ("" if name == "img" else f"{inside}</{name}>\n"))


def table(rows: list[dict[str, str]]) -> Markup:
    head = tag("tr", *(tag("th", name) for name in rows[0]))
    body = (tag("tr", *(tag("td", cell) for cell in row.values())) for row in rows)
    return tag("div", tag("table", head, *body), class_="table")


def gallery(figures: Iterable[Figure], kind: str = "") -> Markup:
    def image(figure: Figure) -> Markup:
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
        return tag("img", src=source, alt=figure.get_suptitle())

    return tag("div", *map(image, figures), class_=f"figures {kind}")


def film(gif: bytes, caption: str) -> Markup:
    source = "data:image/gif;base64," + base64.b64encode(gif).decode()
    return tag("div", tag("p", caption), tag("img", src=source, alt=caption, class_="film"))


def framed(document: str) -> str:
    """For a notebook, whose own style it must not change."""
    return tag("iframe", srcdoc=document, style="width: 100%; height: 40rem; border: 0")


def document(title: str, body: Iterable[Markup]) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<link rel="icon" href="data:,"><style>{_STYLE}</style>'
    )
    parts = tag("head", head, tag("title", title)), tag("body", tag("h1", title), *body)
    return "<!doctype html>\n" + tag("html", *parts, lang="en")
