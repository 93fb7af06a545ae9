"""An executed notebook as one HTML file that needs no network.

Two guards keep planted markup inert: all HTML from the notebook is sanitised, and the page's content security policy
runs only the scripts whose hashes it lists.
"""

import base64
import hashlib
import html
import json
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain, count
from typing import Any

import jinja2
import mistune
import nh3

from planner.base.chart_toolbar import CONFIG
from planner.report.blocks import CAPTURE_MIME, PLOTLY_MIME, TABLE_MIME, asset, escape
from planner.report.notebook import tags

_IMAGES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")
_OPTIONS = {
    **{name: f"--{name.replace('_', '-')}" for name in ("earlier", "metrics", "prices", "selector", "kueue_version")},
    **{"scenario": "--scenario", "scenarios": "--scenario", "snapshot": "SNAPSHOT"},
}
"""The parameters that `planner report` takes other than with `-p`."""
_MARKDOWN_PLUGINS = ["table", "strikethrough"]
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class PageHeading:
    level: int
    anchor: str
    text: str


def export(notebook: Mapping[str, Any], *, name: str, about: str = "", parameters: Container[str] = ()) -> str:
    """Return the page. `name` is its title if the notebook has no top heading; `about` says what it was run on.

    Where the text says to set one of the notebook's `parameters`, the page names the option of `planner report`.
    """
    body = _Body(parameters)
    for cell in notebook["cells"]:
        if "remove-cell" not in tags(cell):
            body.add_cell(cell)
    scripts = [asset("report.js")]
    data: dict[str, Any] = {"report": {"tables": _with_distinct_names(body.tables)}}
    if body.charts:
        from plotly.offline import get_plotlyjs

        scripts += [get_plotlyjs(), asset("charts.js")]
        data["charts"] = {"charts": body.charts, "config": CONFIG}
    about = " · ".join(filter(None, (about, body.captured)))
    title = next((heading.text for heading in body.headings if heading.level == 1), name)
    contents = [heading for heading in body.headings if heading.level > 1]
    return page(title, "\n".join(body.parts), about=about, contents=contents, scripts=scripts, data=data)


def page(
    title: str,
    body: str,
    *,
    about: str = "",
    contents: Sequence[PageHeading] = (),
    scripts: Sequence[str] = (),
    data: Mapping[str, Any] | None = None,
) -> str:
    """Return the frame of every page. `body` and `scripts` are trusted; the rest is text."""
    hashes = [f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'" for code in scripts]
    # plotly compiles WebGL programs with eval.
    allowed = " ".join([*hashes, "'unsafe-eval'"]) if scripts else "'none'"
    template = jinja2.Environment(autoescape=True).from_string(asset("page.html"))
    return template.render(
        policy=f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'",
        title=title,
        about=about,
        built=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=version("gpu-capacity-planner"),
        styles=asset("page.css") + asset("blocks.css"),
        contents=contents,
        body=body,
        scripts=scripts,
        data={
            name: json.dumps(part, separators=(",", ":")).replace("<", "\\u003c") for name, part in (data or {}).items()
        },
    )


def headline(report: str) -> str:
    """Return the first conclusion on a page, as text."""
    found = re.search(r'<p class="pl-headline">(.*?)</p>', report, re.DOTALL)
    return _text_of(found[1]) if found else ""


class _Body:
    def __init__(self, parameters: Container[str]) -> None:
        self._parameters = parameters
        self.parts: list[str] = []
        self.headings: list[PageHeading] = []
        self.tables: list[Mapping[str, Any]] = []
        self.charts: list[Mapping[str, Any]] = []
        self.captured = ""
        attributes = {tag: set(names) for tag, names in nh3.ALLOWED_ATTRIBUTES.items()}
        self._cleaner = nh3.Cleaner(
            attributes=attributes | {"*": {"class", "style", "title"}, "details": {"open"}},
            attribute_filter=_local_only,
            url_schemes={"data", "http", "https", "mailto"},
        )

    def add_cell(self, cell: Mapping[str, Any]) -> None:
        if cell["cell_type"] == "markdown":
            source = cell["source"]
            for file, bundle in cell.get("attachments", {}).items():
                source = source.replace(f"attachment:{file}", _image(bundle) or "")
            self._add_html(_markdown(source, escape_html=False))
        for output in cell.get("outputs", ()):
            if output["output_type"] == "stream":
                self._add_text(output["text"], folded="Warnings" if output["name"] == "stderr" else "")
            elif output["output_type"] == "error":
                self._add_text(f"{output['ename']}: {output['evalue']}")
            else:
                self._add_bundle(output["data"])

    def _add_bundle(self, bundle: Mapping[str, Any]) -> None:
        if CAPTURE_MIME in bundle:
            self.captured = self.captured or bundle[CAPTURE_MIME]["text"]
        elif PLOTLY_MIME in bundle:
            figure = bundle[PLOTLY_MIME]
            self.parts.append(f'<div class="pl-chart" data-chart="{len(self.charts)}"></div>')
            self.charts.append({key: figure[key] for key in ("data", "layout", "frames") if key in figure})
        elif TABLE_MIME in bundle:
            self.parts.append(f'<div data-table="{len(self.tables)}">{self._cleaner.clean(bundle["text/html"])}</div>')
            self.tables.append(json.loads(bundle[TABLE_MIME]))
        elif "application/vnd.jupyter.widget-view+json" in bundle:
            self._add_html('<p class="pl-note">This control works only in JupyterLab.</p>')
        elif "text/html" in bundle:
            self._add_html(bundle["text/html"])
        elif "text/markdown" in bundle:
            # Computed Markdown may quote the cluster, so tags in it are text.
            self._add_html(_markdown(bundle["text/markdown"], escape_html=True))
        elif image := _image(bundle):
            self._add_html(f'<img alt="" src="{html.escape(image)}">')
        elif "text/plain" in bundle:
            self._add_text(bundle["text/plain"])

    def _add_text(self, text: str, folded: str = "") -> None:
        block = f'<pre class="pl-code">{escape(_COLOUR_CODES.sub("", text))}</pre>'
        self.parts.append(f"<details><summary>{folded}</summary>{block}</details>" if folded else block)

    def _add_html(self, markup: str) -> None:
        clean = re.sub(r"\b((?:[Ss]et|[Pp]ass) <code>)(\w+)(?=</code>)", self._option, self._cleaner.clean(markup))
        self.parts.append(re.sub(r"<h([123])>([^<]*(?:<(?!/?h\d)[^<]*)*)</h\1>", self._anchor, clean))

    def _option(self, found: re.Match[str]) -> str:
        verb, name = found.groups()
        return verb + _OPTIONS.get(name, f"-p {name}") if name in self._parameters else found[0]

    def _anchor(self, found: re.Match[str]) -> str:
        text = _text_of(found[2])
        anchor = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "section"
        if any(heading.anchor == anchor for heading in self.headings):
            anchor += f"_{len(self.headings)}"
        self.headings.append(PageHeading(int(found[1]), anchor, text))
        # Unquoted, so that a match inside an attribute's value could not end that value.
        return f"<h{found[1]} id={anchor}>{found[2]}</h{found[1]}>"


def _local_only(tag: str, attribute: str, value: str) -> str | None:
    """Return an attribute's value, or None if it would load anything but an embedded image."""
    start = value.strip().lower()
    if attribute == "src":
        return value if start.startswith("data:image/") else None
    if attribute == "href":
        return value if start.startswith(("#", "http:", "https:", "mailto:")) or ":" not in value else None
    return None if attribute == "style" and re.search(r"url|image|\\", start) else value


def _markdown(source: str, *, escape_html: bool) -> str:
    return str(mistune.create_markdown(escape=escape_html, plugins=_MARKDOWN_PLUGINS)(source))


def _image(bundle: Mapping[str, str]) -> str | None:
    for kind in _IMAGES:
        if kind in bundle:
            encoded = base64.b64encode(bundle[kind].encode()).decode() if "svg" in kind else bundle[kind]
            return f"data:{kind};base64,{''.join(encoded.split())}"
    return None


def _text_of(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", markup)).strip()


def _with_distinct_names(tables: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the tables with a number after each repeated name, so that no download replaces another."""
    named: dict[str, Mapping[str, Any]] = {}
    for table in tables:
        numbered = (f"{table['name']}_{number}" for number in count(2))
        name = next(name for name in chain([table["name"]], numbered) if name not in named)
        named[name] = {**table, "name": name}
    return list(named.values())
