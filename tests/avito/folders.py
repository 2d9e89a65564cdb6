"""Small Avito folders written by hand, and their rows as plain dictionaries."""

from datetime import UTC, datetime

from streamer_replay.avito.files import TABLES

MAY_1 = 1_430_438_400
MAY_12 = 1_431_388_800
HEADERS = {table.name: list(table.columns) for table in TABLES}


def date(time_s):
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%d %H:%M:%S.0")


def search(search_id, time_s, user=1, query="", params=""):
    return [search_id, date(time_s), 5, user, 0, query, 30, 40, params]


def shown(search_id, ad=9, position=1, click=0):
    return [search_id, ad, position, 3, "0.004000", click]


def write_folder(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        lines = ("\t".join(map(str, row)) + "\n" for row in [HEADERS[name], *rows])
        (folder / f"{name}.tsv").write_text("".join(lines), encoding="utf-8")
    return folder


def read_table(folder, name):
    lines = (folder / f"{name}.tsv").read_text(encoding="utf-8").split("\n")[:-1]
    return [dict(zip(HEADERS[name], line.split("\t"), strict=True)) for line in lines if line != lines[0]]


def events(log):
    """Each row's fields, with its id, time, label, click time and hold-out flag under lower-case names."""
    return [
        {
            **fields,
            "id": rows.ids[n].as_py(),
            "time_ms": int(rows.time_ms[n]),
            "label": int(rows.labels[n]),
            "click_ms": int(rows.click_time_ms[n]) if rows.labels[n] else None,
            "held_out": bool(rows.held_out[n]),
        }
        for rows in log
        for n, fields in enumerate(rows.fields.to_pylist())
    ]


def column(log, name):
    return [event[name] for event in events(log)]
