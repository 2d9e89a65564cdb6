"""Tables as events, a column at a time. All but this module need PyArrow."""


def is_frame(value: object) -> bool:
    """Whether it is a table of pandas, Polars or Arrow, or of any library that can hand over to Arrow."""
    kind = type(value)
    return hasattr(kind, "__arrow_c_stream__") and (hasattr(kind, "columns") or hasattr(kind, "schema"))
