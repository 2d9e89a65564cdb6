"""The first look: impressions count before their window ends, by the clicks that they have so far.

A *look* learns an impression's provisional label: whether it has been clicked by a certain age.

    schedule     the ages at which an impression is looked at, and the share of clicks that comes by each
    pending      the impressions that await a look, and how they are sampled in heavy traffic
    looking      the loop over the looks that are due
    provisional  keeps all that in step with the final labels and the guard

The evidence lies in an overlay (`models.overlay`), which is added to the model only in snapshots.

Invariant: nothing here changes the model or is stored. So anything may be dropped, at the cost of freshness.
"""
