"""Keep the small tables of finished studies, and print the figures that docs/reproduction.md quotes.

python experiments/studies/summarise.py DIR...

Each DIR is a study's folder, named after its spec. The tables go to results/ beside this file. A folder named demo
gives the README's figure instead.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

from jaxsemiring import studies
from jaxsemiring.studies import figures

HERE = Path(__file__).parent
MOST_ROWS = 1000


def keep(folder: Path, results: pd.DataFrame) -> None:
    (place := HERE / "results" / folder.name).mkdir(parents=True, exist_ok=True)
    if len(results) <= MOST_ROWS:  # Then it is a study's folder itself, and `study report` can draw it.
        for name in ("spec.toml", "study.json", "results.csv"):
            shutil.copyfile(folder / name, place / name)
    else:
        for table in (studies.curves, studies.regressions):
            table(results).to_csv(place / f"{table.__name__}.csv", index=False, float_format="%.4g")


def with_error(table: pd.DataFrame) -> pd.Series:
    """Each column's mean over machines, and its standard error."""
    return table.apply(lambda column: f"{column.mean():.3g} ± {column.sem():.2g}")


def show(results: pd.DataFrame) -> None:
    print(results.groupby(["arm", "status"]).size().to_string())
    curves = studies.curves(results)
    curves["value"] = [f"{mean:.3g} ± {error:.2g}" for mean, error in zip(curves["mean"], curves.stderr, strict=True)]
    print(curves.pivot(index=["metric", "arm", "count"], columns="learner", values="value").to_string())
    print(curves.query("learner == 'counts' and metric == 'kl'")[["arm", "count", "machines", "tokens"]].to_string())

    causal, lines = results.query("arm == 'causal' and status == 'ok'"), studies.trends(results)
    tables = {"mean kl": causal.pivot_table("kl", "machine", "learner")}
    tables |= {
        f"kl at {count}": part.pivot_table("kl", "machine", "learner") for count, part in causal.groupby("count")
    }
    for metric, part in lines.query("arm == 'causal'").groupby("metric"):
        tables |= {f"{metric} {name}": part.pivot_table(name, "machine", "learner") for name in ("intercept", "slope")}
    for table in tables.values():
        if "lstm" in table:
            table["lstm - transformer"] = table.lstm - table.transformer
            table["lstm - 2 transformer"] = table.lstm - 2 * table.transformer
            table["lstm - unigram"] = table.lstm - table.unigram
    print(pd.DataFrame({name: with_error(table) for name, table in tables.items()}).T.to_string())
    fits = studies.regressions(results).query("learner in ('transformer', 'lstm') and metric != 'divergence'")
    print(fits.drop(columns="arm").to_string(index=False, float_format="{:.3g}".format))


for folder in map(Path, sys.argv[1:]):
    results = studies.load(folder)
    if folder.name == "demo":
        curves = studies.curves(results).query("learner == 'transformer'")
        picture = figures.rendered(figures.arms, curves, ["transformer"])
        (HERE.parents[1] / "docs" / "demo.svg").write_bytes(picture)
    else:
        print(f"\n{folder.name}")
        keep(folder, results)
        show(results)
