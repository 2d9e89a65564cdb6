"""Where a new model starts, given its configuration."""

import math

import numpy as np

from streamer.config import Config
from streamer.models.admission import AUTOMATIC
from streamer.models.blend import new_blend
from streamer.models.state import PRECISION, PRIOR_CLICKS, PRIOR_OTHERS, RIDGE, SLOWING, WIDTH, Dense, Setup
from streamer.models.tuning import new_tuning

#: A ridge or precision that holds a weight at zero. The papers' algorithms have no slopes.
SILENT = 1e30


def new_setup(config: Config) -> Setup:
    ftrl, adpredictor, spec = config.ftrl, config.adpredictor, config.features
    groups = bias = len(spec.groups)
    priors = np.empty((groups + 1 + len(spec.numeric), 3))
    # Fields overlap, so the more there are, the less each should move. Tuning takes it from here.
    crowd = math.sqrt(groups)
    priors[:, RIDGE], priors[:, SLOWING], priors[:, PRECISION] = crowd / 0.4, crowd / 0.7, crowd / 0.07
    # FTRL starts from the running base rate, while adPredictor has to learn it.
    priors[bias, RIDGE], priors[bias, PRECISION] = 100.0, 2.0
    if ftrl.fixed:
        alpha, beta = ftrl.alpha or 0.1, 1.0 if ftrl.beta is None else ftrl.beta
        priors[:, RIDGE], priors[:, SLOWING] = max(beta / alpha + (ftrl.l2 or 0.0), 1 / SILENT), 1 / alpha
        priors[bias + 1 :, RIDGE] = SILENT
    noise = (adpredictor.beta or 1.0) ** 2
    if adpredictor.fixed:
        priors[:, PRECISION] = 1 / (adpredictor.prior_variance or noise * 0.5 / groups)
        priors[bias, PRECISION] = 1 / (adpredictor.prior_variance or noise)
        priors[bias + 1 :, PRECISION] = SILENT
    # The learners share their rows, so one that follows its paper needs every feature let in.
    admission = config.admission.probability or (1.0 if ftrl.fixed or adpredictor.fixed else AUTOMATIC)
    return Setup(
        groups,
        len(spec.categorical),
        ftrl.fixed,
        adpredictor.fixed,
        float(ftrl.l1 or 0),
        float(noise),
        float(admission),
        priors,
    )


def new_dense(setup: Setup) -> Dense:
    own, base = len(setup.priors) - setup.groups, math.log(PRIOR_CLICKS / PRIOR_OTHERS)
    return Dense(
        rows=np.zeros((own, WIDTH)),
        priors=setup.priors.copy(),
        tuning=new_tuning(len(setup.priors)),
        numbers=np.zeros((own - 1, 5)),
        blend=new_blend(),
        offsets=np.array([base, 0.0 if setup.fixed_ftrl else base, 0.0 if setup.fixed_adpredictor else -1.5]),
        totals=np.zeros(4),
    )
