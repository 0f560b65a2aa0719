"""Write docs/findings.md and its plots from the kept tables.

python docs/findings/write_page.py
"""

import math
from dataclasses import replace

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
MATTERS, CHAIN = "what-matters", "pointnet-to-dgcnn"
# The largest effect that counts as little.
LITTLE = 0.01
# The chain's cells whose robustness is compared. The second has all of DGCNN but its recipe.
POINTNET = "PointNet"
DGCNNS = {"DGCNN, PointNet's recipe": "mean pooling too", "DGCNN, own recipe": "DGCNN's optimiser"}


def helps(effect: Effect) -> str:
    """A gain that the seeds do not show fails only if they also rule out a large one."""
    if effect.verdict in ("helps", "hurts"):
        return "holds" if effect.verdict == "helps" else "fails"
    low, high = effect.interval or (0, math.inf)
    return "fails" if low <= 0 and high <= LITTLE else "cannot be told"


def matters_little(effect: Effect) -> str:
    if effect.bound is not None and effect.bound <= LITTLE:
        return "holds"
    low, high = effect.interval or (0, 0)
    is_large = (low > LITTLE or high < -LITTLE) and effect.verdict in ("helps", "hurts")
    return "fails" if is_large else "cannot be told"


def undone(effect: Effect) -> Effect:
    """The effect of the opposite change."""
    interval = effect.interval and (-effect.interval[1], -effect.interval[0])
    return replace(effect, mean=-effect.mean, interval=interval)


def in_points(effect: Effect) -> str:
    mean, interval = summaries.in_points(effect)
    return f"{mean} ({interval})" if interval else mean


def effects(results: Results) -> dict[str, dict[str, Effect]]:
    """By the name of the cell that makes the change."""
    return {
        name.partition(" against ")[0].removesuffix(","): by_split
        for name, by_split in summaries.effects(results).items()
    }


def claims_table(found: dict[str, Effect]) -> tables.Table:
    claims = [
        ("Depth helps", "one more layer", found["one more layer"], helps),
        (
            "The smooth loss helps",
            "smooth against plain cross-entropy",
            undone(found["plain cross-entropy"]),
            helps,
        ),
    ] + [
        ("Augmentation matters little", change, found[change], matters_little)
        for change in ("no augmentation", "PointNet's augmentation")
    ]
    table: tables.Table = [["claim", "verdict", "tested by", "effect, points"]]
    for claim, change, effect, judge in claims:
        table.append([claim, judge(effect), change, in_points(effect)])
    return table


def changes_table(results: Results) -> tables.Table:
    """The report's scores and effects side by side."""
    table: tables.Table = [["change", "test %", "mean class %", "effect, points", "verdict"]]
    found = effects(results)
    for cell, (_, _, *scores) in zip(
        results.ranked, summaries.scores_table(results)[1:], strict=True
    ):
        effect = found.get(cell.name, {}).get("test")
        judged = [in_points(effect), effect.verdict] if effect else ["", ""]
        table.append([cell.name, *scores, *judged])
    return table


def steps_table(chain: Results) -> tables.Table:
    table: tables.Table = [["step", "effect on test %", "verdict"]]
    for name, found in effects(chain).items():
        table.append([name, in_points(found["test"]), found["test"].verdict])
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
    """A star marks a lead that is more than noise."""
    table: tables.Table = [["corruption", "PointNet %", *(f"lead of {n}" for n in DGCNNS)]]
    pointnet = corrupted(chain.cells[POINTNET])
    for kind, leads in leads_over_pointnet(chain).items():
        score, _ = mean_and_spread(pointnet[kind])
        marked = [in_points(e) + " ★" * (e.verdict in ("helps", "hurts")) for e in leads.values()]
        table.append([kind, f"{100 * (score or 0):.2f}", *marked])
    return table


def page_text(studies: dict[str, Results]) -> str:
    templates = Environment(
        loader=FileSystemLoader(HERE), undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "markdown": tables.markdown_text,
        "points": lambda share: f"{abs(100 * share):.1f}",
    }
    found = {name: by_split["test"] for name, by_split in effects(studies[MATTERS]).items()}
    return templates.get_template("page.md.jinja").render(
        studies=studies,
        effect=found,
        base=studies[MATTERS].ranked[0].mean("test_accuracy"),
        claims=claims_table(found),
        changes=changes_table(studies[MATTERS]),
        methods=methods_table(studies["methods"]),
        steps=steps_table(studies[CHAIN]),
        robustness=robustness_table(studies[CHAIN]),
        little=f"{100 * LITTLE:g}",
    )


def main() -> None:
    studies = {name: read_table(name) for name in kept_names()}
    save_figure(
        charts.effects_chart(effects(studies[MATTERS]), "accuracy"), HERE / f"{MATTERS}.png"
    )
    save_figure(charts.costs_chart(studies["methods"]), HERE / "methods.png")
    files.write(PAGE, page_text(studies))


if __name__ == "__main__":
    main()
