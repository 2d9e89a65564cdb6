"""The first look: impressions count before their window ends, by the clicks that they have so far.

    first_look  runs it all for a leading learner, and starts again after any trouble
    reader      reads the user's two topics near their ends
    pending     the impressions that await a look, and how they are sampled in heavy traffic
    schedule    the ages at which an impression is looked at, and the share of clicks that comes by each
    looking     the loop over the looks that are due
    lookout     keeps all that in step with the final labels and the guard

The evidence lies in an overlay (`models.overlay`), which is added to the model only in snapshots.

Invariant: nothing here changes the model or is stored. So anything may be dropped, at the cost of freshness.
"""
