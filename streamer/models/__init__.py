"""Two online learners over one table of hashed features, and a blend of their predictions.

The table stores *evidence*, which is sums over the examples seen, and never weights. A weight is worked
out when it is needed, from its row and its field's *priors*. So priors can be tuned at any time, and
evidence can be faded, or added up from several threads.

    state, priors, weights      the arrays, their starting values, and reading a row
    ftrl, adpredictor, network, blend
                                the algorithms; each file has the equations
    tuning, staleness, forgetting, admission, slopes, slots
                                what is added to the papers, one idea a file
    crosses, discovery          the features of found crosses, and the search for them
    coordinates, learning       one example's weights, and the loop over examples
    parallel, model             the same on several cores, and the object to use
    provisional, overlay        learning from labels that are not final, apart from the stored model
    serving_rows, predictor, posterior
                                the rows that are published, and scoring from them
    metrics, inspect            measuring predictions, and looking into a model
"""

#: The columns of every array of predictions.
NAMES = ("ftrl", "adpredictor", "blend")
