"""Check the alternatives to an incumbent on the law school table: their volume, and false claims.

    python scripts/benchmarks/check_alternatives.py --seeds 30 [--shuffle]

The incumbent approves the 80% with the best LSAT and undergraduate grades. --shuffle permutes the groups, so that
no real alternative exists.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import find_table

from mogecash import FairSearch
from mogecash.selection.incumbent_comparison import compare_with_incumbent
from mogecash.storage.front import ParetoFront
from mogecash.storage.run_directory import RunDirectory

REJECTED_FRACTION = 0.2


def search_alternatives(table: pd.DataFrame, seed: int, generations: int) -> ParetoFront:
    """Return the front of a search of `table`, with `seed` and `generations`, against its column "today"."""
    with TemporaryDirectory() as run_directory:
        search = FairSearch(
            incumbent="today",
            positive=1,
            generations=generations,
            random_state=seed,
            out=run_directory,
            n_jobs=1,
        )
        search.fit(table.drop(columns="pass_bar"), table["pass_bar"], "race")
        return RunDirectory(Path(run_directory)).front


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=30, show_default=True)
@click.option("--generations", default=2, show_default=True)
@click.option("--shuffle", is_flag=True)
def main(seed_count: int, generations: int, shuffle: bool) -> None:
    """Print the number of alternatives for each of `seed_count` seeds, and their error in selection rate."""
    table = pd.read_csv(find_table("law.csv.gz"))
    incumbent_scores = table["lsat"] / table["lsat"].std() + table["ugpa"] / table["ugpa"].std()
    table["today"] = (incumbent_scores > incumbent_scores.quantile(REJECTED_FRACTION)).astype(float)
    claim_count = 0
    for seed in range(seed_count):
        if shuffle:
            table["race"] = np.random.default_rng(seed).permutation(table["race"])
        front = search_alternatives(table, seed, generations)
        alternatives = [
            comparison.model
            for comparison in compare_with_incumbent(front)
            if not comparison.rejection_reason
        ]
        if alternatives:
            claim_count += 1
        incumbent_rate = front.incumbent.get_value("test", "selection_rate")
        rate_errors = [
            abs(model.get_value("test", "selection_rate") - incumbent_rate) for model in alternatives
        ]
        max_error = max(rate_errors, default=0)
        click.echo(f"seed {seed}: {len(alternatives)} listed; test volume off by at most {max_error:.4f}")
    click.echo(f"{claim_count} of {seed_count} runs claimed an alternative")


if __name__ == "__main__":
    main()
