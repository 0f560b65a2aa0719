"""A study's results as sentences and tables. A table's first row is its headings."""

from collections import Counter

from pcgraph.study.design import label
from pcgraph.study.results import FIGURES, CellResult, Results
from pcgraph.study.statistics import Effect, mean_and_spread

Table = list[list[object]]

_SCORES = {
    "val_accuracy": "validation %",
    "test_accuracy": "test %",
    "test_mean_class_accuracy": "test mean class %",
    "corrupted_accuracy": "corrupted %",
}
_EFFECTS = {"val_accuracy": "validation", "test_accuracy": "test"}
_PROTOCOLS = {
    "full": "This is the full protocol.",
    "quick": "This is the quick form, sized for a CPU: its figures are not "
    "those of the full protocol.",
}


def conclusion(results: Results) -> str:
    if not results.finished:
        return "No run has finished."
    if reason := results.why_unranked:
        return f"No winner is picked: {reason}."
    best, *others = results.ranked
    sentence = f"Best on validation data: {best.name}."
    lead = results.effect([(others[0].name, best.name)], "val_accuracy") if others else None
    if lead is None:
        return sentence
    if abs(lead.mean) < 1e-12:
        return f"{best.name} and {others[0].name} are tied on validation data."
    if lead.seeds == 1:
        return f"{sentence} With one seed, its lead may well be noise."
    judged = "is more than noise" if lead.verdict == "helps" else "cannot be told from noise"
    return f"{sentence} Its lead of {100 * lead.mean:.2f} points over {others[0].name} {judged}."


def summary(results: Results) -> list[str]:
    study, settings = results.plan.study, [cell.settings for cell in results.plan.cells]
    shared = {
        key: value
        for key, value in settings[0].items()
        if all(s.get(key) == value for s in settings)
    }
    lines = [study.about, _PROTOCOLS.get(study.protocol or "", ""), conclusion(results)]
    if any(cell.chosen_on_test for cell in results.finished):
        lines.append("† The epoch was chosen on the test set, which flatters the test scores.")
    if results.data_changed:
        lines.append("The data changed between runs, so their scores are not comparable.")
    if results.problems:
        more = f"; and {len(results.problems) - 20} more" if len(results.problems) > 20 else ""
        lines.append(f"Segments with no result: {'; '.join(results.problems[:20])}{more}")
    common = ", ".join(f"{key} {label(value)}" for key, value in shared.items() if key != "seed")
    lines.append(f"Seeds {', '.join(map(str, study.seeds))}. In every cell: {common}.")
    return [line for line in lines if line]


def _percent(cell: CellResult, figure: str) -> str:
    mean, spread = mean_and_spread(cell.by_seed(figure))
    if mean is None:
        return ""
    return f"{100 * mean:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}")


def scores_table(results: Results) -> Table:
    figures = [
        figure for figure in _SCORES if any(cell.by_seed(figure) for cell in results.finished)
    ]
    reported = results.plan.study.reported
    table: Table = [
        [
            "cell",
            "seeds",
            *(_SCORES[figure] for figure in figures),
            *["published %"] * bool(reported),
        ]
    ]
    for cell in results.ranked:
        published = [reported.get(cell.name, "")] * bool(reported)
        table.append(
            [
                cell.title,
                len(cell.runs),
                *(_percent(cell, figure) for figure in figures),
                *published,
            ]
        )
    return table


def scores_csv(results: Results) -> Table:
    """Unrounded, as fractions."""
    headings = [f"{figure}{suffix}" for figure in FIGURES for suffix in ("", "_sd")]
    table: Table = [["cell", "seeds", "chosen_on_test", *headings]]
    for cell in results.ranked:
        values = [value for figure in FIGURES for value in mean_and_spread(cell.by_seed(figure))]
        table.append([cell.name, len(cell.runs), cell.chosen_on_test, *values])
    return table


def effects(results: Results) -> dict[str, dict[str, Effect]]:
    """For each comparison that has results, its effect on validation and on test accuracy."""
    found = {}
    for name, pairs in results.plan.comparisons:
        mark = " †" * any(results.cells[cell].chosen_on_test for pair in pairs for cell in pair)
        by_split = {
            split: effect
            for figure, split in _EFFECTS.items()
            if (effect := results.effect(pairs, figure))
        }
        if by_split:
            found[name + mark] = by_split
    return found


def in_points(effect: Effect) -> tuple[str, str]:
    """The mean, and the interval or an empty string."""
    interval = " to ".join(f"{100 * end:+.2f}" for end in effect.interval or ())
    return f"{100 * effect.mean:+.2f}", interval


def effects_table(results: Results) -> Table:
    table: Table = [["change", "on", "seeds", "effect, points", "95% interval", "verdict"]]
    for name, by_split in effects(results).items():
        for split, effect in by_split.items():
            table.append([name, split, effect.seeds, *in_points(effect), effect.verdict])
    return table


def effects_csv(results: Results) -> Table:
    table: Table = [["change", "on", "seeds", "effect", "low", "high", "verdict"]]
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
                ]
            )
    return table


def confusions_table(results: Results, most: int = 10) -> Table:
    mistakes: Counter[tuple[str, str]] = Counter()
    totals: Counter[str] = Counter()
    for test in (run["test"] for cell in results.finished for run in cell.runs.values()):
        classes = list(test["class_accuracy"])
        for true, counts in zip(classes, test["confusion"], strict=True):
            totals[true] += sum(counts)
            mistakes.update(
                {(true, c): n for c, n in zip(classes, counts, strict=True) if n and c != true}
            )
    shares = sorted(
        ((n / totals[true], true, taken) for (true, taken), n in mistakes.items()), reverse=True
    )
    table: Table = [["class", "taken for", "share of the class"]]
    return table + [[true, taken, f"{share:.1%}"] for share, true, taken in shares[:most]]


def corruptions_table(results: Results) -> Table:
    table: Table = []
    for cell in results.ranked:
        if runs := [
            run["corruptions"]["accuracy"] for run in cell.runs.values() if "corruptions" in run
        ]:
            levels = {name: [share for run in runs for share in run[name]] for name in runs[0]}
            table = table or [["cell", *(name.replace("_", " ") for name in levels)]]
            table.append([cell.title, *(f"{100 * sum(s) / len(s):.1f}" for s in levels.values())])
    return table
