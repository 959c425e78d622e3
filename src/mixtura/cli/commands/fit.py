"""The options of `mixtura fit`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from mixtura.cli.commands.options import (
    DATA_HELP,
    Decimal,
    Encoding,
    HeaderRow,
    Json,
    Seed,
    Separator,
    Sheet,
    argument,
    option,
)


class ModelName(StrEnum):
    GAUSSIAN = "gaussian"
    KMEANS = "kmeans"
    BERNOULLI = "bernoulli"
    LATENT_CLASS = "latent-class"
    BAYESIAN = "bayesian"
    STUDENT = "student"


class ExampleName(StrEnum):
    IRIS = "iris"
    WINE = "wine"


class Criterion(StrEnum):
    BIC = "bic"
    ICL = "icl"
    AIC = "aic"


def run_command(
    data: Annotated[str | None, argument(DATA_HELP, "[DATA]")] = None,
    k: Annotated[
        str,
        option("The number of clusters. Selected by default.", "-k", "--components", metavar="N|A-B|auto"),
    ] = "auto",
    model: Annotated[
        ModelName | None, option("By default gaussian, or latent-class for a table of mostly categories.")
    ] = None,
    covariance: Annotated[
        str | None,
        option(
            "full, tied, diag, spherical, factor, or an mclust code such as VEV. By default full with -k N, "
            "and otherwise selected.",
            metavar="TYPE|auto",
        ),
    ] = None,
    factors: Annotated[
        int, option("The number of factors for --covariance factor.", min=1, metavar="N", show_default=True)
    ] = 1,
    criterion: Annotated[
        Criterion, option("The model selection criterion.", show_default=True)
    ] = Criterion.BIC,
    columns: Annotated[
        str | None, option("The columns to use. By default, all that the model supports.", metavar="A,B")
    ] = None,
    exclude: Annotated[str | None, option("Columns to exclude.", metavar="A,B")] = None,
    family: Annotated[
        list[str] | None,
        option(
            "In a latent class model: categorical, bernoulli, poisson or gaussian. It can be repeated.",
            metavar="COLUMN=FAMILY",
        ),
    ] = None,
    weights: Annotated[str | None, option("A column of frequency weights.", metavar="COLUMN")] = None,
    noise: Annotated[
        bool, option("Add a uniform component for outliers; their cluster is -1.", "--noise")
    ] = False,
    known: Annotated[str | None, option("A column of labels, empty where unknown.", metavar="COLUMN")] = None,
    covariates: Annotated[str | None, option("Columns that predict the latent class.", metavar="A,B")] = None,
    bootstrap: Annotated[
        int | None, option("Estimate standard errors from N bootstrap replicates.", min=2, metavar="N")
    ] = None,
    test: Annotated[
        int | None,
        option("Run a likelihood-ratio test for one more cluster, with N replicates.", min=2, metavar="N"),
    ] = None,
    example: Annotated[ExampleName | None, option("Fit a dataset from scikit-learn.")] = None,
    seed: Seed = 0,
    json: Json = False,
    output: Annotated[Path | None, option("Save the model.", "-o", "--output", metavar="MODEL")] = None,
    labels: Annotated[
        Path | None, option("Write the rows with their cluster labels.", metavar="OUT.csv")
    ] = None,
    report: Annotated[
        Path | None, option("Write an HTML report on the clusters.", metavar="OUT.html")
    ] = None,
    checkpoint: Annotated[
        Path | None, option("Save progress to this file, and resume from it.", metavar="FILE")
    ] = None,
    scheduler: Annotated[str | None, option("Fit on this running Dask cluster.", metavar="ADDRESS")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Find the clusters in a table.

    \b
    Examples:
      mixtura fit --example iris
      mixtura fit geyser.csv -k 2 --columns eruptions,waiting --json
      mixtura fit survey.xlsx --model latent-class -k 2-6 --report report.html
    """
    from mixtura.cli.fit_config import FitConfig
    from mixtura.cli.fitting import run_fit
    from mixtura.tables.table import ReadOptions

    if (data is None) == (example is None):
        raise ValueError("Specify either a table or --example iris.")
    config = FitConfig(
        k=k,
        model_name=model,
        covariance=covariance,
        n_factors=factors,
        criterion=criterion,
        columns=columns,
        excluded_columns=exclude,
        families=family or [],
        weight_column=weights,
        seed=seed,
        scheduler=scheduler,
        checkpoint=checkpoint,
        noise=noise,
        label_column=known,
        covariate_columns=covariates,
        n_bootstrap_replicates=bootstrap,
        n_test_replicates=test,
    )
    read_options = ReadOptions(
        separator=separator, decimal=decimal, header_row=header_row, sheet=sheet, encoding=encoding
    )
    run_fit(
        data,
        example=example,
        read_options=read_options,
        config=config,
        as_json=json,
        model_path=output,
        labels_path=labels,
        report_path=report,
    )
