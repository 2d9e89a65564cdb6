"""Tables and history: what is looked up for an event, and added to it as fields.

All of it lies in a few arrays of *cells*, which are rows of 64-bit words. One writer changes them, and every
few seconds publishes the changed cells as an *update*, stamped with the time from which it holds. Every other
process only copies cells into its *replica*. A scorer does so at each stamp. The joiner and the first look do
it later, up to each impression's time, and so find the values that a scorer had, even a late writer's.

    cells      hash tables in cells
    history    what a record holds, and the numbers that are read from it
    counting   the writer's side of the history
    rows       the writer's side of a table
    changes    a table's records as changes to its rows
    writer     all of the above together
    updates    which cells an update has
    replica    applying updates, and going back and forth in time
    enriching  adding the fields to events, with `merging` for those of a row

Invariant: an event's fields depend only on the event and on the cells.
"""
