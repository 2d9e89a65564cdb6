"""The arms of an experiment as a table of text, the same in `status`, on the live page and in `evaluate`."""

from streamer.events.times import to_iso
from streamer.formats.quality import Arms, Interval

ARM_HEADER = ["Model", "Impressions", "Click rate", "Calibration", "Log loss", "Click rate is", "Log loss is"]


def arms_note(arms: Arms) -> str:
    return f"As logged since {to_iso(arms['since_ms'])}, with 95% intervals. Each is compared with the first."


def arm_rows(arms: Arms) -> list[list[str]]:
    return [
        [
            arm["model"],
            f"{arm['impressions']:,}",
            _interval(arm["click_rate"], ".3%"),
            _interval(arm["calibration"], ".2f"),
            _interval(arm["log_loss"], ".4f"),
            _verdict(arm["click_rate_change"], above="better", below="worse"),
            _verdict(arm["log_loss_change"], above="worse", below="better"),
        ]
        for arm in arms["arms"]
    ]


def _interval(found: Interval | None, form: str) -> str:
    return (
        "-" if found is None else f"{found['value']:{form}} ({found['low']:{form}} to {found['high']:{form}})"
    )


def _verdict(change: Interval | None, above: str, below: str) -> str:
    if change is None:
        return ""
    if change["low"] <= 0 <= change["high"]:
        return "unclear"
    return above if change["value"] > 0 else below
