"""The whole loop on one machine: a real Kafka, replayed traffic, the service and a scorer."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table

from streamer.broker.cluster import LocalCluster
from streamer.config import Config, Duration
from streamer.config.schema import Snapshots
from streamer.kafka import topics
from streamer.kafka.cluster import Cluster
from streamer.precompile import Compilation, not_yet_run, service_steps
from streamer.run import ROLES, Service
from streamer.serving.scorer import Scorer
from streamer.warm_up import compile_scorer
from streamer_replay.avito import AvitoLog, generate, open_avito, ready_config
from streamer_replay.encode import to_examples
from streamer_replay.log import LogRows
from streamer_replay.send import send

#: About half a million impressions: enough to see the loss fall, and quick to generate.
_SEARCHES = 300_000
#: The real set would take hours to replay.
_MAX_IMPRESSIONS = 2_000_000
#: Rows are sent in pieces of this size, so that traffic looks even.
_PIECE_ROWS = 2000
_PRINT_EVERY_S = 2.0
#: Once all is sent, the table ends when nothing more has been learned for this long.
_QUIET_S = 3.0
_AUCTION_ADS = 6
#: In an Avito event, these describe the ad. The rest describe the search and the user.
_AD_FIELDS = ("Ad", "HistCTR", "Price", "CategoryMatch", "QueryTitle", "UserAd")


def run_demo(avito: Path | None = None, seconds: float = 20) -> None:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    for stage in ("streamer.join", "streamer.service", "streamer.run"):
        logging.getLogger(stage).setLevel(logging.WARNING)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-demo-")))
        broker = LocalCluster(folder / "kafka")
        stack.callback(broker.stop, abruptly=True)
        threads = stack.enter_context(ThreadPoolExecutor())
        stopping = Event()
        stack.callback(stopping.set)
        config = _configuration(broker, folder)
        steps = not_yet_run(service_steps(config, ROLES))
        for_service = stack.enter_context(closing(Compilation(steps)))
        console.print("Starting Apache Kafka and preparing traffic. The first run also compiles the kernels.")
        started = threads.submit(broker.start)
        log = _traffic(avito, folder)
        first = next(iter(log))
        # This compiles replay's own kernels, while Kafka starts.
        to_examples(first, config)
        started.result()
        origin = (
            "generated (synthetic) impressions in the Avito format"
            if log.synthetic
            else f"impressions from {avito}"
        )
        console.print(
            f"Kafka runs at {broker.address}. Replaying {len(log):,} {origin}; click delays are simulated."
        )

        # A window ends only when every click partition has passed it. Clicks are rare, so use just one.
        cluster = Cluster.connect(config.kafka)
        topics.create_topic(cluster, config.impressions.topic, 2)
        topics.create_topic(cluster, config.clicks.topic, 1)
        for_service.wait()
        for_scorer = stack.enter_context(closing(Compilation(not_yet_run([compile_scorer]))))
        service = Service(config)
        stack.callback(service.stop)
        running = threads.submit(service.run)
        sent = threads.submit(send, _paced(log, len(log) / seconds, stopping), config, progress=False)
        while not (running.done() or (service.learn and service.learn.report.active)):
            time.sleep(0.1)
        if service.page:
            console.print(f"Watch it live at {service.page}")
        _show_learning(console, service, lambda: sent.done() or running.done())
        # Raises the error of whichever failed.
        (running if running.done() else sent).result()
        for_scorer.wait()
        with Scorer.subscribe(config.topic("snapshots"), config.kafka) as scorer:
            _show_auction(console, scorer, first.fields.slice(0, 500).to_pylist())


def _traffic(avito: Path | None, folder: Path) -> AvitoLog:
    if avito is None:
        generate(folder / "avito", searches=_SEARCHES)
        return open_avito(folder / "avito")
    # Take a share of the users and not of the time, so that each keeps a whole history.
    return open_avito(avito, user_share=min(_MAX_IMPRESSIONS / max(len(open_avito(avito)), 1), 1.0))


def _configuration(broker: LocalCluster, folder: Path) -> Config:
    ready = ready_config()
    return msgspec.structs.replace(
        ready,
        # Days pass in seconds, so only the last window would gain from compiling the first look.
        join=msgspec.structs.replace(ready.join, first_look=Duration.parse("0s")),
        kafka={"bootstrap.servers": broker.address},
        state_dir=folder / "state",
        snapshots=Snapshots(every=Duration.parse("1s")),
    )


def _paced(log: Iterable[LogRows], rows_per_s: float, stopping: Event) -> Iterator[LogRows]:
    due_s = time.monotonic()
    for rows in log:
        for start in range(0, len(rows.labels), _PIECE_ROWS):
            if stopping.wait(due_s - time.monotonic()):
                return
            part = rows.slice(start, start + _PIECE_ROWS)
            due_s += len(part.labels) / rows_per_s
            yield part


def _show_learning(console: Console, service: Service, is_sent: Callable[[], bool]) -> None:
    console.print(
        "\nNE is log loss over that of the best constant, on impressions not yet learned. Lower is better."
    )
    console.print(
        f"{'examples':>10}{'clicks':>8}{'log loss':>10}{'NE':>8}{'AUC':>7}{'calibration':>13}", style="bold"
    )
    printed_examples = 0
    changed_s = time.monotonic()
    while not is_sent() or time.monotonic() - changed_s < _QUIET_S:
        time.sleep(_PRINT_EVERY_S)
        status = service.learn and service.learn.report.status
        if (
            status
            and status.overall["examples"] > printed_examples
            and (blend := status.overall["models"]["blend"])["ne"]
        ):
            printed_examples = status.overall["examples"]
            changed_s = time.monotonic()
            # A character for each hundredth of NE above 0.8.
            bar = "#" * round(min(max(blend["ne"] - 0.8, 0), 0.22) * 100)
            figures = "{log_loss:>10.5f}{ne:>8.4f}{auc:>7.3f}{calibration:>13.2f}".format(**blend)
            console.print(f"{printed_examples:>10,}{status.overall['clicks']:>8,}{figures}  {bar}")


def _show_auction(console: Console, scorer: Scorer, events: list[dict[str, Any]]) -> None:
    search = {name: value for name, value in events[0].items() if not name.startswith(_AD_FIELDS)}
    ads = {
        event["AdID"]: {name: value for name, value in event.items() if name not in search}
        for event in events
    }
    candidates = [
        {**ad, "bid": 1 + 0.25 * number} for number, ad in enumerate(list(ads.values())[:_AUCTION_ADS])
    ]
    table = Table("rank", "ad", "bid", "click probability", "price per click", box=None)
    for rank, winner in enumerate(
        scorer.rank(candidates, search, slots=[1] * len(candidates), reserve=0.1), 1
    ):
        figures = f"{winner.bid:.2f}", f"{winner.probability:.3%}", f"{winner.price:.2f}"
        table.add_row(str(rank), str(winner.candidate["AdID"]), *figures)
    console.print(
        f"\nA scorer took model version {scorer.version} from Kafka and ranks some ads, with made-up bids:"
    )
    console.print(table)
