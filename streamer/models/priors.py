"""Where a new model starts, given its configuration.

A learner with no settings gets starting priors, which `tuning` then moves. A learner with any setting gets
the priors that make it its paper's algorithm, and they never move.
"""

import math

import numpy as np

from streamer.compiled.kernels import F64
from streamer.config import Config
from streamer.config.features import MAX_FOUND
from streamer.config.models import AdPredictor, Ftrl
from streamer.models import state
from streamer.models.admission import AUTOMATIC
from streamer.models.blend import new_blend
from streamer.models.network import new_network
from streamer.models.slopes import STATISTICS_WIDTH
from streamer.models.state import Dense, Setup
from streamer.models.tuning import new_tuning

#: A ridge or precision so high that the weight stays at zero. It turns the slopes off for the papers'
#: algorithms, which have none.
_PINNED_AT_ZERO = 1e30

#: Where tuning starts in a model of one field: FTRL's first learning rate and its alpha, and adPredictor's
#: prior variance. Tuning may move each by a factor of thousands, so they matter only on short logs.
_START_RATE = 0.4
_START_ALPHA = 0.7
_START_VARIANCE = 0.07
#: Found crosses may be noise, and are many, so their priors start this many times as tight as a field's.
_FOUND_TIGHTNESS = 2.0
#: FTRL's offset already follows the base rate, so its bias has little to learn and gets a low rate.
_BIAS_RIDGE = 100.0
#: adPredictor has to learn the base rate, so its bias gets a wide prior, around a click rate of about 10%.
_BIAS_PRECISION = 2.0
_START_PROBIT_OFFSET = -1.5

#: What a paper's algorithm uses for a setting that is left out.
_DEFAULT_FTRL_ALPHA = 0.1
_DEFAULT_FTRL_BETA = 1.0
_DEFAULT_ADPREDICTOR_BETA = 1.0


def new_setup(config: Config) -> Setup:
    spec = config.features
    groups = len(spec.groups)
    noise = (config.adpredictor.beta or _DEFAULT_ADPREDICTOR_BETA) ** 2
    priors = _starting_priors(groups, len(spec.numeric))
    if config.ftrl.fixed:
        _fix_ftrl(priors, groups, config.ftrl)
    if config.adpredictor.fixed:
        _fix_adpredictor(priors, groups, config.adpredictor, noise)
    # The papers' algorithms learn every feature. Both learners share the rows, so one of them decides it.
    follows_a_paper = config.ftrl.fixed or config.adpredictor.fixed
    admission = config.admission.probability or (1.0 if follows_a_paper else AUTOMATIC)
    return Setup(
        groups=groups,
        first_numeric=len(spec.categorical),
        first_place=len(priors) - MAX_FOUND,
        network=config.blend.network,
        fixed_ftrl=config.ftrl.fixed,
        fixed_adpredictor=config.adpredictor.fixed,
        l1=float(config.ftrl.l1 or 0),
        noise=float(noise),
        admission=float(admission),
        priors=priors,
    )


def _starting_priors(groups: int, slopes: int) -> F64:
    bias = groups
    priors = np.empty((groups + 1 + slopes + MAX_FOUND, 3))
    # Fields carry overlapping information, so the more there are, the less each weight should move.
    shrinkage = math.sqrt(groups)
    priors[:, state.RIDGE] = shrinkage / _START_RATE
    priors[:, state.INVERSE_ALPHA] = shrinkage / _START_ALPHA
    priors[:, state.PRECISION] = shrinkage / _START_VARIANCE
    priors[bias, state.RIDGE] = _BIAS_RIDGE
    priors[bias, state.PRECISION] = _BIAS_PRECISION
    priors[-MAX_FOUND:] *= _FOUND_TIGHTNESS
    return priors


def _fix_ftrl(priors: F64, groups: int, ftrl: Ftrl) -> None:
    bias = groups
    alpha = ftrl.alpha or _DEFAULT_FTRL_ALPHA
    beta = _DEFAULT_FTRL_BETA if ftrl.beta is None else ftrl.beta
    # With beta and l2 both 0, a new row's learning rate would be infinite.
    priors[:, state.RIDGE] = max(beta / alpha + (ftrl.l2 or 0.0), 1 / _PINNED_AT_ZERO)
    priors[:, state.INVERSE_ALPHA] = 1 / alpha
    priors[bias + 1 :, state.RIDGE] = _PINNED_AT_ZERO


def _fix_adpredictor(priors: F64, groups: int, adpredictor: AdPredictor, noise: float) -> None:
    """By default the groups together have half the noise's variance, and the bias as much as the noise."""
    bias = groups
    priors[:, state.PRECISION] = 1 / (adpredictor.prior_variance or noise * 0.5 / groups)
    priors[bias, state.PRECISION] = 1 / (adpredictor.prior_variance or noise)
    priors[bias + 1 :, state.PRECISION] = _PINNED_AT_ZERO


def new_dense(setup: Setup) -> Dense:
    slopes = setup.first_place - setup.groups - 1
    network_inputs, network_units = new_network(setup.groups)
    base = math.log(state.PRIOR_CLICKS / state.PRIOR_NON_CLICKS)
    ftrl_offset = 0.0 if setup.fixed_ftrl else base
    probit_offset = 0.0 if setup.fixed_adpredictor else _START_PROBIT_OFFSET
    return Dense(
        rows=np.zeros((1 + slopes, state.WIDTH)),
        priors=setup.priors.copy(),
        tuning=new_tuning(len(setup.priors)),
        numbers=np.zeros((slopes, STATISTICS_WIDTH)),
        blend=new_blend(),
        offsets=np.array([base, ftrl_offset, probit_offset]),
        totals=np.zeros(4),
        network_inputs=network_inputs,
        network_units=network_units,
        savings=np.zeros(MAX_FOUND),
        found_rows=np.zeros(MAX_FOUND),
    )
