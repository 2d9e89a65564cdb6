"""A result as tables of plain text, which the terminal and the report both show."""

from collections.abc import Iterator

from streamer.formats.arms_text import ARM_HEADER, arm_rows, arms_note
from streamer.formats.quality import Measures
from streamer.models import NAMES
from streamer.monitoring.text import TextTable, figure, figures
from streamer_replay.evaluation.plan import POSITION_FACTOR
from streamer_replay.evaluation.results import Difference, Result, VariantResult

#: In the order of the main table.
_LABELS = {
    "constant": "Constant",
    "given": "Given",
    "naive_bayes": "Naive Bayes",
    "random_forest": "Random forest",
    "gradient_boosting": "Gradient boosting",
    "ftrl": "FTRL",
    "adpredictor": "adPredictor",
    "blend": "Blend",
    "truth": "True probability",
}
#: Leaderboard losses from Andrey Ostapets's talk on the contest.
_TALK_LOSSES = {"given": 0.05717, "random_forest": 0.04836, "gradient_boosting": 0.04584}
_TALK_FTRL_LOSSES = {"without": 0.04424, "with": 0.04212}
_MEASURES = ["Log loss", "NE", "AUC", "Calibration"]
_MAX_TEXT_CHARACTERS = 60


def plain(text: str, most: int | None = _MAX_TEXT_CHARACTERS) -> str:
    """Users' text, without the characters that would steer a terminal or reorder what is around it."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return shown if most is None or len(shown) <= most else shown[: most - 1] + "…"


def labels(result: Result) -> dict[str, str]:
    """The methods that were run, and what to call them."""
    named = _LABELS | ({"given": plain(result["given"]["field"])} if "given" in result else {})
    return {name: label for name, label in named.items() if name in result["differences"]}


def headline(result: Result) -> str:
    kind = "synthetic examples" if result["synthetic"] else "examples"
    text = f"{result['examples']:,} {kind} with {result['clicks']:,} clicks"
    if result["protocol"] == "contest":
        return f"{text}, held out as in the contest and scored after learning {result['learned']:,} others."
    text += ", each predicted before it was learned"
    if warm_up := result["learned"] - result["examples"]:
        text += f", after a warm-up of {warm_up:,}"
    if result["negatives"] < 1:
        text += f". Each negative stands for {1 / result['negatives']:.3g} impressions"
    return text + "."


def methods(result: Result) -> TextTable:
    measures = {**result["models"], **result["references"]}
    chosen = result["model"]
    base, gaps = (
        ("truth", result["above_best"]) if "above_best" in result else (chosen, result["differences"])
    )
    notes = ["NE is the log loss over that of the best constant. Calibration is predicted over real clicks."]
    if "gradient_boosting" in measures and result["protocol"] != "contest":
        notes.append("Trees were fitted once, on the warm-up; the other methods went on learning.")
    if "given" in result and (missing := result["given"]["missing"]):
        notes.append(
            f"The constant stands in where {labels(result)['given']} is empty: {missing:,} examples."
        )
    if gaps[chosen]["low"] is None:
        notes.append("There are too few clicks for confidence intervals.")
    if result["late_part"]:
        notes.append(result["late_part"])
    if why := result.get("not_served"):
        notes.append(f"There are no figures as served. {why}")
    title = "Methods" if result["protocol"] == "contest" else "Methods, with each label learned at once"
    rows = [
        [label, *_measures(measures[name]), "" if name == base else _gap(gaps[name])]
        for name, label in labels(result).items()
    ]
    last = "Above the best, 95%" if base == "truth" else f"Against {_LABELS[chosen]}, 95%"
    return TextTable(_title(title, result), " ".join(notes), ["Method", *_MEASURES, last], rows)


def as_served(result: Result) -> TextTable | None:
    if not (served := result.get("as_served")):
        return None
    notes = [
        f"What scorers would have answered for the {served['examples']:,} examples that found a model.",
        f"A label is final after the window of {served['window']} and the grace of {served['grace']}.",
    ]
    if served["first_look"]:
        notes.append(f"An impression first counts after {served['first_look']}.")
    if served["lacks_click_times"]:
        notes.append("The first look is left out, since the clicks' times are not known: see --click-time.")
    notes += [
        f"The guard acted from {alarm['since']}: {plain(alarm['message'], None)}."
        for alarm in served["alarms"]
    ]
    rows = [
        [_LABELS[name], *_measures(served["models"][name]), _gap(served["differences"][name])]
        for name in NAMES
    ]
    if given := served["references"].get("given"):
        rows.insert(0, [labels(result)["given"], *_measures(given), ""])
    header = ["Method", *_MEASURES, "Cost of the delay, 95%"]
    return TextTable(_title("As served", result), " ".join(notes), header, rows)


def arms(result: Result) -> TextTable | None:
    if not (found := result.get("arms")):
        return None
    rows = [[plain(name), *cells] for name, *cells in arm_rows(found)]
    return TextTable(_title("Arms", result), arms_note(found), ARM_HEADER, rows)


def pages(result: Result) -> TextTable | None:
    if not (ranking := result.get("pages")):
        return None
    rows = [
        [label, f"{found['top_clicked']:.1%}", f"{found['reciprocal_rank']:.4f}", f"{found['auc']:.4f}"]
        for name, label in labels(result).items()
        for found in [ranking["methods"][name]]
    ]
    note = (
        f"Over the {ranking['pages']:,} values of {plain(ranking['field'])} that have a click and an "
        "impression without one. No method has seen a label of the page that it ranks."
    )
    if "as_served" in result:
        note += " Streamer's models are measured as served."
    header = ["Method", "Top one clicked", "Reciprocal rank", "AUC in the page"]
    return TextTable(_title("Ranking within a page", result), note, header, rows)


def lead(result: Result) -> str:
    """How curves, slices and variants were measured."""
    return "as served" if "as_served" in result else "with each label at once"


def leading(result: Result) -> list[TextTable]:
    """All the tables but those of the ablation and the slices, the most important first."""
    makers = as_served, arms, methods, pages, ladder, comparisons
    return [table for make in makers if (table := make(result))]


def every(result: Result, with_slices: bool = True) -> list[TextTable]:
    return [*leading(result), *filter(None, [ablation(result)]), *(slices(result) if with_slices else ())]


def ladder(result: Result) -> TextTable | None:
    """The methods in the order of the talk on the contest, from the simplest up."""
    if "ladder" not in result:
        return None
    (other,) = result["ladder"]
    # The variant is one side, and the main configuration is the other.
    sides = {"without": result["models"], "with": result["models"], other["name"]: other["models"]}
    rungs: list[tuple[str, Measures, float | None]] = [
        (labels(result)[name], result["references"][name], loss)
        for name, loss in _TALK_LOSSES.items()
        if name in result["references"]
    ]
    rungs += [
        (
            f"{_LABELS[name]} {side} {POSITION_FACTOR}",
            models[name],
            _TALK_FTRL_LOSSES[side] if name == "ftrl" else None,
        )
        for name in NAMES
        for side, models in sides.items()
    ]
    header = ["Method", "Log loss", "NE", "Talk's leaderboard loss"]
    chosen = result["model"]
    rows = [[label, *_measures(found)[:2], figure(talk, ".5f", "")] for label, found, talk in rungs]
    change = "Adding" if other["name"] == "with" else "Dropping"
    note = f"{change} {POSITION_FACTOR} changes the loss of {_LABELS[chosen]} by "
    note += f"{_gap(other['differences'][chosen])}."
    if "gradient_boosting" not in result["references"]:
        note += " --baselines adds the talk's random forest and gradient boosting."
    if result["synthetic"]:
        note += " Synthetic losses say nothing about the contest's."
        return TextTable(
            _title("The contest's ladder", result), note, header[:-1], [row[:-1] for row in rows]
        )
    note += " The hold-out is not the test set: only the score of a --submission compares with the talk's."
    return TextTable("The contest's ladder", note, header, rows)


def comparisons(result: Result) -> TextTable | None:
    if "comparisons" not in result:
        return None
    chosen = result["model"]
    rows = [["(this one)", *_measures(result["compared"]["models"][chosen]), "", ""]]
    rows += [
        [
            plain(other["name"]),
            *_measures(other["models"][chosen]),
            _gap(gap),
            verdict(gap, "worse", "better"),
        ]
        for other in result["comparisons"]
        for gap in [other["differences"][chosen]]
    ]
    note = f"{_LABELS[chosen]} under each configuration, {lead(result)}, on the same examples. "
    note += f"All are scored against the clicks within {result['compared']['window']}."
    return TextTable(
        _title("Configurations", result), note, ["File", *_MEASURES, "Change, 95%", "Verdict"], rows
    )


def ranked_ablation(result: Result) -> list[VariantResult]:
    """The most helpful feature first."""
    return sorted(
        result.get("ablation", ()), key=lambda row: -row["differences"][result["model"]]["log_loss"]
    )


def ablation(result: Result) -> TextTable | None:
    chosen = result["model"]
    rows = [
        [plain(row["name"]), *_measures(row["models"][chosen])[:2], _gap(gap), verdict(gap, "helps", "hurts")]
        for row in ranked_ablation(result)
        for gap in [row["differences"][chosen]]
    ]
    note = (
        f"The loss of {_LABELS[chosen]}, {lead(result)}, without one field and its crosses, or without one "
        "cross. Two fields that say the same thing can both look idle."
    )
    header = ["Left out", "Log loss", "NE", "Change, 95%", "Feature"]
    return TextTable(_title("Feature ablation", result), note, header, rows) if rows else None


def slice_label(value: str | None) -> str:
    return "(all others)" if value is None else plain(value) or "(missing)"


def slices(result: Result) -> Iterator[TextTable]:
    for field, values in result.get("slices", {}).items():
        rows = [
            [
                slice_label(row["value"]),
                f"{row['impressions']:,}",
                f"{row['clicks']:,}",
                figure(row["log_loss"], ".5f"),
                figure(row["ne"], ".4f"),
                figure(row["calibration"], ".3f"),
            ]
            for row in values
        ]
        header = [plain(field), "Impressions", "Clicks", "Log loss", "NE", "Calibration"]
        title = _title(f"{_LABELS[result['model']]} by {plain(field)}", result)
        yield TextTable(title, f"Measured {lead(result)}.", header, rows)


def _title(text: str, result: Result) -> str:
    """Each table is marked as synthetic by itself, since it may be copied without the rest."""
    return f"{text} (synthetic data)" if result["synthetic"] else text


def _measures(measures: Measures) -> list[str]:
    return figures(measures, digits=(5, 4, 4, 3))


def _gap(gap: Difference) -> str:
    margin = "" if gap["high"] is None else f" ± {gap['high'] - gap['log_loss']:.6f}"
    return f"{gap['log_loss']:+.6f}{margin}"


def verdict(gap: Difference, above: str, below: str, otherwise: str = "unclear") -> str:
    """`above` or `below` if the whole interval lies on that side of zero."""
    if gap["low"] is None or gap["high"] is None or gap["low"] <= 0 <= gap["high"]:
        return otherwise
    return above if gap["low"] > 0 else below
