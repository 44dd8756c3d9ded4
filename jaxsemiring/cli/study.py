"""`jaxsemiring study`."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

study = typer.Typer(no_args_is_help=True, help="Train many models on corpora with set counts, and report the effect.")

Spec = Annotated[str, typer.Argument(metavar="SPEC", help="A TOML file, or the built-in: demo.")]


def _studies() -> ModuleType:
    try:
        from jaxsemiring import studies
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None
    return studies


@study.command()
def plan(spec: Spec) -> None:
    """Check a spec, and estimate its time and memory from a short trial.

    Example: jaxsemiring study plan demo
    """
    typer.echo(_studies().plan(spec))


@study.command()
def run(
    spec: Spec,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")],
    chunk_size: Annotated[int, typer.Option(min=1, help="The corpora in one batch, or in one job.")] = 16,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Compute the failed rows again.")] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Send the chunks to Slurm as a job array.")] = False,
    sbatch: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An option for sbatch, such as time=120. Repeatable.")
    ] = None,
) -> None:
    """Sample, train and evaluate, and write results.csv and report.html. The same command resumes.

    Example: jaxsemiring study run demo -o demo-study
    """
    if sbatch and not slurm:
        raise ValueError("--sbatch gives options to Slurm, so it needs --slurm")
    studies = _studies()
    executor = studies.cluster.slurm(output, sbatch or ()) if slurm else None
    results = studies.run(spec, output, chunk_size=chunk_size, executor=executor, retry_failed=retry_failed)
    tally = ", ".join(f"{number:,} {status}" for status, number in results.status.value_counts().items())
    print(f"{len(results):,} rows: {tally}. Open {output / 'report.html'}", file=sys.stderr)
    for row in results[results.status == "failed"].head(1).itertuples():
        print(f"warning: {row.learner} failed on {row.machine}: {row.reason}", file=sys.stderr)


@study.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `study run` made.")],
    below: Annotated[
        float | None, typer.Option(metavar="NATS", help="Give the count needed for this divergence on the target.")
    ] = None,
) -> None:
    """Draw report.html again, from the results so far.

    Example: jaxsemiring study report demo-study
    """
    print(f"Open {_studies().report(folder, below)}", file=sys.stderr)
