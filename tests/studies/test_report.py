import base64
import csv
import html.parser
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import jaxsemiring as js
from jaxsemiring import studies
from jaxsemiring.cli import main
from jaxsemiring.studies.rows import read_csv, row_of, to_csv, to_frame
from tests.studies.test_analysis import planted

ODD = "_<script>$\\x$ & 字"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("saved-1"), tmp_path / "out")


def test_a_report_stands_alone_and_keeps_text_as_text(folder):
    record = json.loads((folder / "study.json").read_text())
    record["spec"] |= {"title": ODD, "learners": {ODD: {}}, "machines": [{"random": 9}]}
    record["spec"]["target"]["kind"] = "symbol"
    (folder / "study.json").write_text(json.dumps(record))
    results, _, _ = planted("symbol", 8)
    results = results.assign(learner=ODD, reason="")
    results.loc[0, ["status", "reason"]] = "failed", "<b>why</b>"
    (folder / "results.csv").write_text(to_csv(map(row_of, results.to_dict("records"))), encoding="utf-8")

    with pytest.raises(SystemExit) as stop:
        main(["study", "report", str(folder)])
    constant = studies.regressions(results).estimate[0]
    page = Page(folder / "report.html")
    assert (stop.value.code, "script" in page.tags, len(page.links)) == (0, False, 4)
    for words in (f"Coefficients for {ODD}", "<b>why</b>", "In 47 rows log_ratio is", f"{constant:#.3g}"):
        assert words in page.text
    images = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in page.links]
    assert ODD in "".join(ElementTree.fromstring(images[0]).itertext())


def test_a_study_with_no_rows_yet(folder):
    (folder / "results.csv").unlink()
    assert "not finished: it has 0 of its" in Page(studies.report(folder)).text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@a", "'a", "007", " a", "NA", 'a,"b"', "字"])
def test_text_stays_text_in_the_csv(tmp_path, text):
    row = row_of({"machine": text, "arm": "causal", "count": 0, "learner": text, "status": "ok", "kl": -1.5})
    (path := tmp_path / "results.csv").write_text(to_csv([row]), encoding="utf-8")
    (raw,) = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    assert (raw["machine"], raw["kl"]) == (text if text[0].isalpha() else f"'{text}", "-1.5")
    assert to_frame(read_csv(path)).loc[0, ["machine", "learner", "kl"]].tolist() == [text, text, -1.5]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("results.csv", ",", ";", "line 1: these are not a study's columns"),
        ("results.csv", ",ok,", ",", r"line \d: there are 24 fields, not 25"),
        ("results.csv", ",ok,", ",ok,x", r"line \d: invalid literal"),
        ("study.json", '"version": 1', '"version": 2', "of version 2, not 1; upgrade"),
        ("study.json", '"spec"', '"spek"', "not the record of a study"),
    ],
)
def test_a_damaged_folder_is_named(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(js.FormatError, match=message):
        studies.report(folder)


def test_a_folder_that_is_no_study(tmp_path):
    with pytest.raises(ValueError, match="not a study's folder"):
        studies.report(tmp_path)
