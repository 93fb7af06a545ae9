"""A review as one HTML page. It needs no notebook, so that a tree from standard input can be reported too."""

from __future__ import annotations

import json
from typing import Any

from planner.base.tables import as_rows, caveats_of
from planner.questions.review.api import ReviewedChange
from planner.questions.review.charts import review_queues
from planner.report import blocks
from planner.report.export import export

_TONES: dict[str, blocks.Tone] = {"harmful": "bad", "unjudged": "warn"}


def review_page(review: ReviewedChange) -> str:
    """Return the page: the verdict, the chart and every table in full."""
    verdict, _, details = review.summary().partition(". ")
    bundles: list[dict[str, Any]] = [
        {"text/html": "<h1>Review of a change</h1>"},
        {"text/html": blocks.callout(verdict, [details], _TONES.get(review.verdict, "good"))},
    ]
    queues = review.queues()
    for table in (review.findings(), review.workloads(), queues, review.ledgers(), review.objects()):
        bundles.append({"text/html": f"<h2>{table.attrs['title']}</h2>"})
        if table is queues:
            bundles.append(blocks.chart(review_queues(queues)))
        attrs = {str(key): value for key, value in table.attrs.items()}
        data = blocks.table_data(as_rows(table), attrs, title="", columns=None, limit=15, empty="None.", whole=True)
        bundles.append({"text/html": blocks.table(data), blocks.TABLE_MIME: json.dumps(data)})
    bundles.append({"text/html": blocks.caveats(caveats_of(queues), "How far to trust this")})
    outputs = [{"output_type": "display_data", "data": bundle} for bundle in bundles]
    return export({"cells": [{"cell_type": "code", "metadata": {}, "outputs": outputs}]}, name="review")
