"""The report in a terminal."""

from rich.box import SIMPLE_HEAD
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tiffin.evaluation.advice import interval
from tiffin.evaluation.page import figure
from tiffin.evaluation.report import Report


def summary(report: Report) -> Group:
    headings = ["Ranker", "AUC", "GAUC", "Log loss", "Full ranker's gain [95%]"]
    table = Table(*headings, box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for ranker in report.rankers.values():
        ctr = ranker.tasks["ctr"]
        figures = map(figure, (ctr.auc, ctr.gauc, ctr.log_loss))
        table.add_row(ranker.title, *figures, interval(ranker.gain) if ranker.gain else "")

    lines = [f"Lift in {task.upper()}: {interval(lift)} GAUC" for task, lift in report.conversion_lift.items()]
    if report.lift_over_baseline_score:
        lines.append(f"Over your baseline_score: {interval(report.lift_over_baseline_score)} GAUC")
    lines += [f"{name.upper()}: {text}" for name, text in report.advice.items() if name != "overall"]
    if len(report.advice) == 1:
        lines.append("For advice on each family: tiffin report --ablate")
    return Group(
        Text(f"Release {report.release}, on {report.rankers['full'].tasks['ctr'].rows:,} test rows"),
        *(Text(caveat, "yellow") for caveat in report.caveats),
        table,
        Text(report.advice["overall"], "bold"),
        *map(Text, lines),
        Text(f"Full report: {report.html}"),
    )
