"""Runs the checks, each as far as the ones before it allow."""

import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from confluent_kafka import KafkaError, KafkaException

from streamer.admin.status import read_committed
from streamer.config import Config
from streamer.doctor import cluster as checks
from streamer.doctor import silence
from streamer.doctor.brokers import check_brokers
from streamer.doctor.cohort import draw_cohort
from streamer.doctor.events import check_decoding, check_fields
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.doctor.joining import check_matches, delay_quantile_ms
from streamer.doctor.rules import check_rules
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.ingest.sampling import Sampler
from streamer.kafka.cluster import Cluster
from streamer.kafka.errors import BrokerError, describe
from streamer.kafka.transactions import check_properties
from streamer.prepare.keys import is_refused

#: How long after the impressions the clicks of a topic that is still growing are sampled.
_SETTLE_S = 2.0


def examine(config: Config) -> Iterator[Finding]:
    """Findings, as they are made. This writes nothing, joins no group and takes no id of the service."""
    try:
        cluster = Cluster.connect(config.kafka)
        yield ok("connection", f"Kafka at {config.kafka['bootstrap.servers']} answers")
        check_properties(config.kafka)
        sources = [
            *checks.check_source(config, cluster, config.impressions, "impressions"),
            *checks.check_source(config, cluster, config.clicks, "clicks"),
        ]
        yield from sources
        yield from checks.check_own_topics(config, cluster)
        yield from check_brokers(config, cluster)
        groups = list(checks.check_groups(config, cluster))
        rights = [*groups, *checks.check_transactions(config, cluster)]
        yield from rights or [ok("rights", "this user may use the service's groups and transactions")]
        if not groups and all(finding.check == "retention" for finding in sources):
            yield from _repeat_alarms(config, cluster)
            yield from _examine_events(config, cluster)
    except StreamerError as error:
        message, _, fix = str(error).rpartition(". ")
        yield fault("connection", message, fix) if message else fault("connection", fix, "Correct it.")
    except KafkaException as error:
        if error.args[0].code() == KafkaError._VALUE_DESERIALIZATION:
            yield fault("registry", describe(error), "Check [schema_registry], and that it runs.")
        else:
            yield fault("connection", describe(error), "Check that every broker is up and reachable.")


def _repeat_alarms(config: Config, cluster: Cluster) -> Iterator[Finding]:
    """The service's own verdict, which rests on far more events than `doctor` samples."""
    with suppress(BrokerError):  # A missing right has been reported above.
        for alarm, model in read_committed(config, cluster).alarms():
            if alarm.lasts:
                verdict = f"model {model}: {alarm.verdict}" if model else alarm.verdict
                yield (fault if alarm.pages else warning)("alarm", verdict, alarm.fix)


def _examine_events(config: Config, cluster: Cluster) -> Iterator[Finding]:
    with Sampler(config, config.impressions, cluster) as impressions:
        began_s = time.monotonic()
        yield check_decoding(impressions, "impressions")
        yield from check_rules(impressions, "impressions")
        if impressions.current_extent() != impressions.extent:
            # In a fast replay, a moment between the two topics is hours of event time. Let the clicks land.
            time.sleep(max(began_s + _SETTLE_S - time.monotonic(), 0))
        with Sampler(config, config.clicks, cluster) as clicks:
            if clicks.tail or not impressions.tail:
                yield check_decoding(clicks, "clicks")
                yield from check_rules(clicks, "clicks")
            if _has_times(impressions):
                yield from _examine_join(config, impressions, clicks)


def _has_times(sampler: Sampler) -> bool:
    problems = sampler.items(sampler.tail).keys.problems
    return bool(np.count_nonzero(problems == 0) > np.count_nonzero(is_refused(problems)))


def _examine_join(config: Config, impressions: Sampler, clicks: Sampler) -> Iterator[Finding]:
    latest = impressions.decode(impressions.tail).events
    if not _has_times(clicks):
        yield from check_fields(config, latest)
        if not clicks.tail:
            yield silence.check_no_clicks(impressions, clicks)
        return
    cohort = draw_cohort(impressions, clicks)
    is_whole = len(cohort.impressions) >= impressions.count(impressions.extent)
    sampled = [cohort.impressions.events] + [latest] * (not is_whole)
    yield from check_fields(config, Batch.concatenate(sampled))
    findings, matches = check_matches(cohort)
    yield from findings
    if all(finding.check != "clocks" for finding in findings):
        delay_ms = max(delay_quantile_ms(matches, 0.5), 0) if len(matches.delay_ms) else config.join.window
        yield silence.check_stopped(cohort, impressions, delay_ms)
    yield from silence.check_partitions(impressions, clicks, cohort.last_click_ms)
