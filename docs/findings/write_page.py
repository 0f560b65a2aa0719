"""Write docs/findings.md and its plots from the kept tables.

python docs/findings/write_page.py
"""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kept_tables import HERE, kept_names, read_table
from pcgraph import files
from pcgraph.reporting import tables
from pcgraph.reporting.figures import save_figure
from pcgraph.study import charts, summaries
from pcgraph.study.results import CellResult, Results
from pcgraph.study.statistics import Effect, corrected, mean_and_spread, paired_effect
from pcgraph.transforms.corruption import CORRUPTIONS

PAGE = HERE.with_suffix(".md")
CHAIN = "pointnet-to-dgcnn"
# The largest effect that counts as little.
LITTLE = 0.01
# The chain's cells whose robustness is compared. The second has all of DGCNN but its recipe.
POINTNET = "PointNet"
DGCNNS = {"DGCNN, PointNet's recipe": "mean pooling too", "DGCNN, own recipe": "DGCNN's optimiser"}


def helps(effect: Effect) -> str:
    return {"helps": "holds", "hurts": "fails"}.get(effect.verdict, "cannot be told")


def matters_little(effect: Effect) -> str:
    if effect.interval is None:
        return "cannot be told"
    low, high = effect.interval
    if low >= -LITTLE and high <= LITTLE:
        return "holds"
    is_large = (low > LITTLE or high < -LITTLE) and effect.verdict in ("helps", "hurts")
    return "fails" if is_large else "cannot be told"


# Each has the study and the comparison that test it, and the rule that judges it.
CLAIMS = {
    "A fifth layer helps": ("depth-activation", "layers: 5 against 4", helps),
    "The smooth loss helps": (CHAIN, "smooth loss", helps),
    "Augmentation matters little": (CHAIN, "DGCNN's augmentation", matters_little),
}


def in_points(effect: Effect) -> str:
    mean, interval = summaries.in_points(effect)
    return f"{mean} ({interval})" if interval else mean


def effects(results: Results) -> dict[str, dict[str, Effect]]:
    return {
        name.removesuffix(", against the step before"): by_split
        for name, by_split in summaries.effects(results).items()
    }


def protocol(results: Results) -> str:
    study, seeds = results.plan.study, len(results.plan.study.seeds)
    return (
        "{} form ({points} points, {epochs} epochs, embedding {embedding}), {}, on {data}"
    ).format(study.protocol, f"{seeds} seeds" if seeds > 1 else "one seed", **study.base)


def claims_table(studies: dict[str, Results]) -> tables.Table:
    table: tables.Table = [["conclusion", "verdict", "test", "validation", "protocol"]]
    for claim, (name, comparison, judge) in CLAIMS.items():
        found = effects(studies[name])[comparison]
        figures = [in_points(found[split]) for split in ("test", "validation")]
        table.append([claim, judge(found["test"]), *figures, protocol(studies[name])])
    return table


def effects_table(results: Results) -> tables.Table:
    table: tables.Table = [["change", "validation", "test", "on the test set it"]]
    for name, found in effects(results).items():
        table.append([name, *map(in_points, found.values()), found["test"].verdict])
    return table


def methods_table(results: Results) -> tables.Table:
    """The report's scores and costs side by side."""
    scores, costs = summaries.scores_table(results), summaries.costs_table(results)
    epochs = ["epochs", *(cell.settings.epochs for cell in results.ranked)]
    return [
        [score[0], *score[2:], cost[2], count, *cost[3:]]
        for score, cost, count in zip(scores, costs, epochs, strict=True)
    ]


def corrupted(cell: CellResult) -> dict[str, dict[int, float]]:
    """Each seed's accuracy when clean, under each corruption, and under all."""
    by_kind = {
        kind.replace("_", " "): {
            seed: run["corruptions"]["accuracy"][kind][0] for seed, run in cell.runs.items()
        }
        for kind in CORRUPTIONS
    }
    clean, overall = map(cell.by_seed, ("test_accuracy", "corrupted_accuracy"))
    return {"clean": clean, **by_kind, "all seven": overall}


def leads_over_pointnet(chain: Results) -> dict[str, dict[str, Effect]]:
    pointnet = corrupted(chain.cells[POINTNET])
    leads: dict[str, dict[str, Effect]] = {kind: {} for kind in pointnet}
    for name, cell in DGCNNS.items():
        scores = corrupted(chain.cells[cell])
        found = filter(None, (paired_effect([(pointnet[kind], scores[kind])]) for kind in leads))
        for kind, lead in zip(leads, corrected(list(found)), strict=True):
            leads[kind][name] = lead
    return leads


def robustness_table(chain: Results) -> tables.Table:
    table: tables.Table = [["corruption", "PointNet %", *(f"lead of {n}" for n in DGCNNS)]]
    pointnet = corrupted(chain.cells[POINTNET])
    for kind, leads in leads_over_pointnet(chain).items():
        score, _ = mean_and_spread(pointnet[kind])
        table.append([kind, f"{100 * (score or 0):.2f}", *map(in_points, leads.values())])
    return table


def robustness_verdicts(chain: Results) -> tables.Table:
    headings = {"helps": "ahead of PointNet", "hurts": "behind it"}
    leads = leads_over_pointnet(chain)
    table: tables.Table = [["model", *headings.values()]]
    for name in DGCNNS:
        kinds = [[k for k in leads if leads[k][name].verdict == verdict] for verdict in headings]
        table.append([name, *map(", ".join, kinds)])
    return table


def page_text(studies: dict[str, Results]) -> str:
    templates = Environment(
        loader=FileSystemLoader(HERE), undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "markdown": tables.markdown_text,
        "protocol": protocol,
        "scores": summaries.scores_table,
        "conclusion": summaries.conclusion,
        "effects": effects_table,
    }
    return templates.get_template("page.md.jinja").render(
        studies=studies,
        methods=methods_table(studies["methods"]),
        claims=claims_table(studies),
        robustness=robustness_table(studies[CHAIN]),
        robustness_verdicts=robustness_verdicts(studies[CHAIN]),
        little=f"{100 * LITTLE:g}",
    )


def main() -> None:
    studies = {name: read_table(name) for name in kept_names()}
    plotted = {name: effects(studies[name]) for name in ("depth-activation", CHAIN)}
    for name, found in (plotted | {"robustness": leads_over_pointnet(studies[CHAIN])}).items():
        save_figure(charts.effects_chart(found, "accuracy"), HERE / f"{name}.png")
    save_figure(charts.costs_chart(studies["methods"]), HERE / "methods.png")
    files.write(PAGE, page_text(studies))


if __name__ == "__main__":
    main()
