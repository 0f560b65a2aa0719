"""A study's results as sentences and tables. A table's first row is its headings."""

from pcgraph.errors import listing
from pcgraph.reporting.intervals import interval_text
from pcgraph.reporting.tables import Table
from pcgraph.study.design import label
from pcgraph.study.results import COSTS, CellResult, Results
from pcgraph.study.statistics import Effect, corrected, mean_and_spread

_PROTOCOLS = {
    "full": "This is the full protocol.",
    "quick": "This is the quick form, sized for a CPU: its figures are not "
    "those of the full protocol.",
}


def conclusion(results: Results) -> str:
    """Which cell is best on validation data, and whether its lead is more than noise."""
    if not results.finished:
        return "No run has finished."
    if reason := results.why_unranked:
        return f"No winner is picked: {reason}."
    best, *others = results.ranked
    sentence = f"Best on validation data: {best.name}."
    lead = results.effect([(others[0].name, best.name)], results.val_score) if others else None
    if lead is None:
        return sentence
    if abs(lead.mean) < 1e-12:
        return f"{best.name} and {others[0].name} are tied on validation data."
    if lead.seeds == 1:
        return f"{sentence} With one seed, its lead may well be noise."
    judged = "is more than noise" if lead.verdict == "helps" else "cannot be told from noise"
    return f"{sentence} Its lead of {100 * lead.mean:.2f} points over {others[0].name} {judged}."


def answer(results: Results) -> list[str]:
    """What the study found, in a few sentences: the best cell, and each change's verdict."""
    by_verdict: dict[tuple[str, str], list[str]] = {}
    for name, by_split in effects(results).items():
        split, effect = next(iter(by_split.items()))  # validation, where there is any
        if effect.interval:
            found = by_verdict.setdefault((effect.verdict, split), [])
            found.append(f"{name} ({_bound(effect) or f'{in_points(effect)[0]} points'})")
    order = sorted(by_verdict, key=lambda key: (key[0] not in ("helps", "hurts"), key))
    return [
        conclusion(results),
        *(
            f"{v.capitalize()}, on {split} data: {'; '.join(by_verdict[v, split])}."
            for v, split in order
        ),
    ]


def caveats(results: Results) -> list[str]:
    """What a reader must know before trusting the answer."""
    study = results.plan.study
    lines = [_PROTOCOLS[study.protocol]] if study.protocol else []
    if results.reported.keys() < study.reported.keys() & results.cells.keys():
        classes = {c for cell in results.finished for r in cell.runs.values() for c in r["classes"]}
        lines.append(
            "Published figures are left out where the classes are not the published ones, whatever "
            f"a cell is called. The classes here are {listing(sorted(classes))}."
        )
    if any(cell.chosen_on_test for cell in results.finished):
        lines.append("† The epoch was chosen on the test set, which flatters the test scores.")
    if results.data_changed:
        lines.append("The data changed between runs, so their scores are not comparable.")
    if results.problems:
        more = f"; and {len(results.problems) - 20} more" if len(results.problems) > 20 else ""
        lines.append(f"Runs with no result: {'; '.join(results.problems[:20])}{more}")
    return lines


def settings_table(results: Results) -> Table:
    """The seeds, and the settings that every cell has."""
    first, *others = (cell.settings for cell in results.plan.cells)
    table: Table = [["setting", "value"], ["seeds", ", ".join(map(str, results.plan.study.seeds))]]
    for name, value in first.items():
        if name != "seed" and all(other.get(name) == value for other in others):
            table.append([name, label(value)])
    return table


def _score_headings(results: Results) -> dict[str, str]:
    main, *others = results.task.scores
    headings = {f"val_{main}": "validation %", f"test_{main}": "test %"}
    for score in others:
        name = results.task.scores[score].removesuffix(results.task.scores[main]).strip()
        headings[f"test_{score}"] = f"test {name} %"
    if (votes := results.plan.study.votes) > 1:
        headings[f"voted_{main}"] = f"with {votes} votes %"
    return headings | {f"corrupted_{main}": "corrupted %"}


def _percent(cell: CellResult, figure: str) -> str:
    mean, spread = mean_and_spread(cell.by_seed(figure))
    if mean is None:
        return ""
    return f"{100 * mean:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}")


def scores_table(results: Results) -> Table:
    """Each cell's mean and spread over seeds. Columns that would be empty are left out."""
    columns: dict[str, list[object]] = {"seeds": [len(cell.runs) for cell in results.ranked]}
    for figure, heading in _score_headings(results).items():
        columns[heading] = [_percent(cell, figure) for cell in results.ranked]
        if figure == results.test_score:
            intervals = (cell.test_interval for cell in results.ranked)
            columns["95% over clouds"] = [interval_text(found or ()) for found in intervals]
    reported = results.reported
    columns["published %"] = [reported.get(cell.name, "") for cell in results.ranked]
    filled = {heading: column for heading, column in columns.items() if any(column)}
    rows = zip((cell.title for cell in results.ranked), *filled.values(), strict=True)
    return [["cell", *filled], *map(list, rows)]


def costs_table(results: Results) -> Table:
    """Each cell's test score beside what it costs, as means over seeds."""
    table: Table = [["cell", "test %", "parameters", "training, minutes", "one cloud, ms"]]
    for cell in results.ranked:
        parameters, training, latency = map(cell.mean, COSTS)
        costs = [f"{parameters or 0:,.0f}", f"{(training or 0) / 60:.1f}"]
        costs.append(f"{1e3 * latency:.1f}" if latency else "")
        table.append([cell.title, _percent(cell, results.test_score), *costs])
    return table


def scores_csv(results: Results) -> Table:
    """Unrounded, as fractions."""
    figures = [*_score_headings(results), *COSTS]
    headings = [f"{figure}{suffix}" for figure in figures for suffix in ("", "_sd")]
    table: Table = [["cell", "seeds", "chosen_on_test", *headings]]
    for cell in results.ranked:
        values = [value for figure in figures for value in mean_and_spread(cell.by_seed(figure))]
        table.append([cell.name, len(cell.runs), cell.chosen_on_test, *values])
    return table


def effects(results: Results) -> dict[str, dict[str, Effect]]:
    """For each comparison that has results, its effect on validation and on test data.

    Each split's effects are corrected for their number.
    """
    found, splits = {}, {results.val_score: "validation", results.test_score: "test"}
    for name, pairs in results.plan.comparisons:
        mark = " †" * any(results.cells[cell].chosen_on_test for pair in pairs for cell in pair)
        by_split = {
            split: effect
            for figure, split in splits.items()
            if (effect := results.effect(pairs, figure))
        }
        if by_split:
            found[name + mark] = by_split
    for split in splits.values():
        family = [by_split for by_split in found.values() if split in by_split]
        for by_split, effect in zip(family, corrected([f[split] for f in family]), strict=True):
            by_split[split] = effect
    return found


def _bound(effect: Effect) -> str:
    """All that can be said of an effect that is too small to see. Empty for any other."""
    if effect.bound is None or effect.verdict in ("helps", "hurts"):
        return ""
    return f"within {100 * effect.bound:.2f} points"


def in_points(effect: Effect) -> tuple[str, str]:
    """The mean, and the interval or an empty string."""
    interval = " to ".join(f"{100 * end:+.2f}" for end in effect.interval or ())
    return f"{100 * effect.mean:+.2f}", interval


def effects_table(results: Results) -> Table:
    table: Table = [["change", "on", "seeds", "effect, points", "95% interval", "verdict"]]
    for name, by_split in effects(results).items():
        for split, effect in by_split.items():
            verdict = ": ".join(filter(None, (effect.verdict, _bound(effect))))
            table.append([name, split, effect.seeds, *in_points(effect), verdict])
    return table


def effects_csv(results: Results) -> Table:
    table: Table = [["change", "on", "seeds", "effect", "low", "high", "verdict", "corrected_p"]]
    for name, by_split in effects(results).items():
        for split, effect in by_split.items():
            table.append(
                [
                    name,
                    split,
                    effect.seeds,
                    effect.mean,
                    *(effect.interval or (None, None)),
                    effect.verdict,
                    effect.p if effect.interval else None,
                ]
            )
    return table


def confusions_table(results: Results) -> Table:
    """The commonest mistakes on the test set, over all runs."""
    tests = [run["test"] for cell in results.finished for run in cell.runs.values()]
    return results.task.confusions_table(tests)


def corruptions_table(results: Results) -> Table:
    table: Table = []
    for cell in results.ranked:
        if runs := [
            run["corruptions"][results.task.score]
            for run in cell.runs.values()
            if "corruptions" in run
        ]:
            levels = {name: [share for run in runs for share in run[name]] for name in runs[0]}
            table = table or [["cell", *(name.replace("_", " ") for name in levels)]]
            table.append([cell.title, *(f"{100 * sum(s) / len(s):.1f}" for s in levels.values())])
    return table
