"""`vfl screen` and `vfl stability`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import vfl
from vfl._base.errors import InputError
from vfl._base.output_folders import check_model_files, replace_model
from vfl._cli.arguments import (
    Guest,
    HostIds,
    Hosts,
    Ids,
    Jobs,
    OutFolder,
    OwnCluster,
    Transcript,
    protect_inputs,
    reads_files,
    source,
)
from vfl._cli.csv_files import table_file
from vfl._cli.file_options import FileOptions
from vfl._cli.file_parties import to_score, vertical
from vfl._cli.held_out import HeldOut
from vfl._cli.printing import weights_table
from vfl._vertical.job.parts import part_names

_DEFAULTS = vfl.HeteroScreening()
_TABLES = {f"{name}.csv": f"{name}_" for name in ("columns", "bins", "correlations")}


@reads_files
def screen(
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    label: Annotated[str, typer.Option(metavar="COL", help="The label column, with two classes.")],
    out: OutFolder,
    bins: Annotated[int, typer.Option(help="The most bins for each column.")] = _DEFAULTS.bins,
    binning: Annotated[
        Literal["quantile", "monotone"],
        typer.Option(help="monotone merges bins until the event rate moves one way."),
    ] = _DEFAULTS.binning,
    min_bin_fraction: Annotated[
        float, typer.Option(help="The smallest fraction of the rows in a bin.")
    ] = _DEFAULTS.min_bin_fraction,
    correlations: Annotated[
        bool, typer.Option(help="Compute the correlations of all numeric columns, and open them.")
    ] = _DEFAULTS.correlations,
    min_iv: Annotated[
        float, typer.Option(help="The lowest information value of a selected column.")
    ] = _DEFAULTS.min_iv,
    max_correlation: Annotated[
        float, typer.Option(help="The highest correlation between two selected columns.")
    ] = _DEFAULTS.max_correlation,
    max_vif: Annotated[
        float, typer.Option(help="The highest variance inflation factor of a selected column.")
    ] = _DEFAULTS.max_vif,
    gradients: Annotated[
        Literal["paillier", "bfv"], typer.Option(help="The encryption for the correlations.")
    ] = _DEFAULTS.gradients,
    key_bits: Annotated[
        int, typer.Option(help="The size of the Paillier keys.")
    ] = _DEFAULTS.key_bits,
    test_size: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION", help="Leave out the rows that `vfl train --test-size` holds out."
        ),
    ] = None,
    random_state: Annotated[
        int | None, typer.Option(help="The seed of --test-size, as given to `vfl train`.")
    ] = None,
    host_ids: HostIds = None,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Select columns by information value and correlation.

    `vfl train --select` then trains on the selected columns.
    """
    sources = [guest, *map(source, hosts)]
    parties = vertical(sources, ids, host_ids or ids, label, None, file_options, cluster)
    held_out = HeldOut(test_size, None, None, random_state)
    parties = held_out.take_from(parties, vfl.HeteroScorecard())  # Classifiers all split alike.
    outputs = [out / name for name in [*_TABLES, *part_names(sources[1:])]]
    protect_inputs(outputs, sources)
    check_model_files(outputs)
    screening = vfl.HeteroScreening(
        bins=bins,
        binning=binning,
        min_bin_fraction=min_bin_fraction,
        correlations=correlations,
        min_iv=min_iv,
        max_correlation=max_correlation,
        max_vif=max_vif,
        gradients=gradients,
        key_bits=key_bits,
        n_jobs=jobs,
        verbose=True,
    ).fit(parties)
    tables = {file: table_file(getattr(screening, name)) for file, name in _TABLES.items()}
    replace_model(out, tables | screening._files())
    print(weights_table(screening.columns_), screening.disclosures_, sep="\n\n")
    print(f"\nThe screening and its tables are in {out}")


@reads_files
def stability(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a screening or a scorecard.")
    ],
    guest: Annotated[Path, typer.Option(metavar="FILE", help="The guest's newer rows.")],
    hosts: Hosts,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Show how far each column has shifted since training.

    It prints each column's population stability index, over the bins of a screening or a scorecard.
    """
    model = vfl.load(folder).set_params(n_jobs=jobs, verbose=True)
    if not isinstance(model, vfl.HeteroScreening | vfl.HeteroScorecard):
        raise InputError(f"{folder} holds neither a screening nor a scorecard, so it has no bins.")
    parties = to_score(model, guest, [*map(source, hosts)], file_options, cluster)
    print(weights_table(model.stability(parties).to_frame()))
