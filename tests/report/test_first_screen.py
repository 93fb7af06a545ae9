"""The numbers on a report's first screen are those of its sections."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from planner.report import blocks, show
from tests import forms

REPORT = Path(__file__).parents[2] / "notebooks/report.ipynb"
HELD = ["outside_kueue", "busy", "idle", "unmeasured"]


class Page:
    """What the report's notebook shows."""

    def __init__(self, snapshot):
        self.texts, self.tiles, self.actions, self.tables = [], {}, [], {}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(show, "_publish", self._keep)
            patch.setattr(show, "figures", self.tiles.update)
            patch.setattr(show, "actions", self.actions.extend)
            names = {}
            for cell in json.loads(REPORT.read_text())["cells"]:
                if cell["cell_type"] == "code":
                    exec("".join(cell["source"]), names)
                    names["snapshot"] = snapshot

    def _keep(self, bundle):
        self.texts.append(bundle["text/plain"])
        if table := json.loads(bundle.get(blocks.TABLE_MIME, "null")):
            columns = [column["name"] for column in table["columns"]]
            self.tables.setdefault(table["name"], pd.DataFrame(table["rows"], columns=columns))

    def number(self, pattern):
        return number(pattern, "\n".join(self.texts))


def number(pattern, text):
    """Return the number at the `#` of the pattern, to the precision that is printed."""
    return pytest.approx(float(re.search(pattern.replace("#", r"(-?[\d.]+)"), text)[1]), abs=0.051)


@pytest.fixture(scope="module")
def demo():
    return Page("")


@pytest.fixture(scope="module", params=["demo", "list-json"])
def page(request, demo):
    return demo if request.param == "demo" else Page(str(forms.LIST_JSON))


def test_the_headline_is_the_net_gain_in_the_options(page):
    options = page.tables["options"]
    running, free = (options.loc[1, name] - options.loc[0, name] for name in ("running_gpus", "free_gpus"))
    assert running + free == page.number("Rebalance: .* recovers? # GPUs that you already own")
    assert running + free == pytest.approx(options.loc[1, "gained_gpus"], abs=1e-3)
    assert running == page.number("With the top [^:]*: # GPUs more running")
    assert abs(free) == page.number(r"With the top [^:]*: [^,]*, # GPUs \w+ free")


def test_the_top_actions_are_the_first_rows_of_their_table(page):
    assert page.actions
    for shown, row in zip(page.actions, page.tables["actions"].itertuples(), strict=False):
        assert (row.action, row.gpus_recovered) == (shown.title, number("#", shown.gain))


def test_the_tiles_are_the_sums_of_the_sections(page):
    ledger = page.tables["gpus_per_model"].set_index("model").loc["All models"]
    today = page.tables["options"].loc[0]
    sections = {
        "Installed GPUs": [ledger["installed"], today["installed_gpus"]],
        "Held": [ledger.reindex(HELD).sum()],
        "Unusable": [ledger.reindex(["unavailable", "stranded", "no_quota"]).sum()],
        "Free": [ledger["free"], today["free_gpus"]],
        "Waiting": [today["waiting_gpus"], page.tables["service"]["waiting_gpus"].sum()],
    }
    for label, values in sections.items():
        assert values == pytest.approx([page.tiles[label][0]] * len(values), abs=0.051), label


def test_idle_gpus_are_the_same_on_the_first_screen_in_the_usage_and_under_money(demo):
    idle = number("; # GPUs measured idle", demo.tiles["Held"][1])
    assert demo.tables["usage"]["idle_gpus"].sum() == idle
    assert demo.tables["cost"]["idle_gpus"].sum() == idle
    assert f"of {demo.tiles['Unusable'][0]:g} GPUs" in demo.tiles["Unusable GPUs"][1]
    assert f"for {idle.expected:g} GPUs" in demo.tiles["Held but idle"][1]


def test_no_caveat_speaks_of_a_quota_that_the_manifest_sets(demo):
    assert any("name: h200-141gb" in text for text in demo.texts)
    assert not any("nominal quota of 0" in text for text in demo.texts)
