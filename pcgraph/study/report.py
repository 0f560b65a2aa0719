"""Write a study's report: one page, and its tables as Markdown, CSV and LaTeX."""

import base64
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from pcgraph import files
from pcgraph.reporting import pages, tables
from pcgraph.reporting.figures import figure_bytes
from pcgraph.study import charts, summaries
from pcgraph.study.results import Results, read_results

PAGE = "report.html"


@dataclass(frozen=True)
class Section:
    heading: str
    text: str
    table: tables.Table | None = None
    figure: Figure | None = None

    @property
    def image(self) -> str | None:
        return base64.b64encode(figure_bytes(self.figure, "png")).decode() if self.figure else None


def _sections(results: Results) -> list[Section]:
    score = results.task.scores[results.task.score]
    order = "in the study's order" if results.why_unranked else f"ranked on validation {score}"
    sections = [
        Section(
            "Scores",
            f"Mean ± standard deviation over seeds, {order}.",
            summaries.scores_table(results),
        )
    ]
    if effects := summaries.effects(results):
        method = (
            "Each seed gives one difference, averaged over the other factors, and the interval is "
            "Student's over those. It covers the seeds' noise, not another choice of test shapes. "
            "Verdicts have Holm's correction for the number of changes, so an interval that only "
            "just leaves out zero is not enough."
        )
        sections.append(
            Section(
                "Effects",
                method,
                summaries.effects_table(results),
                charts.effects_chart(effects, score),
            )
        )
    if table := summaries.corruptions_table(results):
        outliers = " or ".join(sorted({cell.settings.outliers for cell in results.finished}))
        text = f"Test {score} % under each corruption, over five levels, with outliers: {outliers}."
        sections.append(Section("Robustness", text, table))
    title = score.capitalize() if score.islower() else score
    timed = "Times are as measured during the study, beside whatever else was running."
    sections += [
        Section(
            f"{title} by epoch",
            "The mean over seeds.",
            figure=charts.curves_chart(results),
        ),
        Section(
            f"{title} against cost",
            timed,
            summaries.costs_table(results),
            charts.costs_chart(results),
        ),
    ]
    if len(table := summaries.confusions_table(results)) > 1:
        sections.append(Section("Most confused", "On the test set, over all runs.", table))
    return sections


def write_report(out: str | Path) -> Results:
    """Write the report on the runs that have finished so far into the study's folder, `out`.

    Returns:
        What it was made from. Its `cells` have each run's scores.
    """
    out = Path(out)
    results = read_results(out)
    title = results.plan.study.title or out.resolve().name
    answer, caveats = summaries.answer(results), summaries.caveats(results)
    sections = _sections(results) if results.finished else []
    settings = Section("Settings", results.plan.study.about, summaries.settings_table(results))
    markdown = [
        f"# {tables.markdown_escaped(title)}\n",
        *(f"{tables.markdown_escaped(line)}\n" for line in answer + caveats),
    ]
    markdown += [
        f"## {s.heading}\n\n{tables.markdown_escaped(s.text)}\n\n{tables.markdown_text(s.table)}"
        for s in (*sections, settings)
        if s.table
    ]
    latex = [
        tables.latex_text(table(results))
        for table in (summaries.scores_table, summaries.effects_table)
    ]
    if any(cell.chosen_on_test for cell in results.finished):
        latex.append("\\dag{} The epoch was chosen on the test set.\n")
    texts = {
        "report.md": "\n".join(markdown),
        "scores.csv": tables.csv_text(summaries.scores_csv(results)),
        "effects.csv": tables.csv_text(summaries.effects_csv(results)),
        "tables.tex": "\n".join(latex),
    }
    page = pages.render(
        PAGE,
        title=title,
        answer=answer,
        caveats=caveats,
        sections=sections,
        downloads=texts,
        settings=settings,
    )
    for name, text in (texts | {PAGE: page}).items():
        files.write(out / name, text)
    return results
