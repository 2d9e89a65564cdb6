"""The library as users get it: installed from a git URL, and called from Python, C and Go.

It is built once, which takes a minute or two, so all its tests are in this file.
"""

import errno
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import msgpack
import numpy as np
import pytest

from streamer import Scorer
from streamer.broker.node import free_port
from streamer.models import NAMES
from streamer.serving.engine import failures
from streamer.serving.mapped.writing import MappedFile
from streamer.serving.split import challenger_for
from tests.conformance.make import KIT, cases
from tests.learning import events
from tests.library import binding
from tests.pipeline import wait_until
from tests.serving.topic import Topic
from tests.serving.versions import split_between, versions

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[2]
USE_EVERY_CALL = """
import os, sys
def refuse_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        os._exit(1)
sys.addaudithook(refuse_writes)
import streamer
scorer = streamer.Scorer.load(sys.argv[1])
event = {"ad": 1, "time": 1, "style": [1], "taste": [2], "bid": 1}
print(scorer.score(event))
scorer.score_many([event] * 2000), scorer.estimate(event), scorer.explain(event)
scorer.rank([event], explore=True, seed=1)
assert not {"numba", "llvmlite"} & set(sys.modules)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed():
    """A folder with a new environment, the library and the kit's model as a file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The files as they are now, committed or not.
        git = [
            "git",
            f"--git-dir={folder}/source.git",
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@localhost",
        ]
        run("git", "init", "--bare", folder / "source.git")
        run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
        run(*git, f"--work-tree={ROOT}", "commit", "--message=Now", cwd=ROOT)
        run("uv", "venv", "--python", sys.executable, folder / "env", cwd=folder)
        pinned = "--constraint", ROOT / "constraints.txt", "--build-constraint", ROOT / "constraints.txt"
        url = f"streamer-ctr @ git+file://{folder}/source.git"
        run("uv", "pip", "install", "--python", folder / "env", *pinned, url, cwd=folder)
        run(folder / "env/bin/streamer", "library", folder / "lib")
        run(folder / "env/bin/streamer", "follow", folder / "kit", "--model-file", KIT / "model")
        yield folder


@pytest.fixture(scope="module")
def library(installed):
    return binding.load(installed / "lib/libstreamer.so")


@pytest.fixture(scope="module")
def kit(installed, library):
    with binding.Model(library, installed / "kit") as model:
        yield model


@pytest.mark.parametrize("file", ["kit", "model"])
def test_a_scorer_needs_no_numba_no_home_and_no_place_to_write(installed, file):
    shutil.copy(KIT / "model", installed)
    command = installed / "env/bin/python", "-B", "-c", USE_EVERY_CALL, installed / file
    score = float(run(*command, env={}, cwd="/"))
    event = {"ad": 1, "time": 1, "style": [1], "taste": [2]}
    assert score == pytest.approx(Scorer.load(KIT / "model").score(event), rel=1e-9)


def test_frames_and_lines_are_scored_without_numba_too(installed):
    script = """
import io, sys, streamer, streamer.serving.lines
sys.path.append(sys.argv[2])
import pyarrow
scorer = streamer.Scorer.load(sys.argv[1])
rows = [{"ad": 1, "price": 0.5, "query": "red", "tags": [1], "user": {"age": 3}, "time": 1, "site": True}]
assert scorer.score_many(pyarrow.Table.from_pylist(rows)) == scorer.score_many(rows)
assert not streamer.serving.lines.score_lines(scorer, io.BytesIO(b'{"price": NaN}\\n{}'), io.BytesIO()).count
assert "numba" not in sys.modules
"""
    run(installed / "env/bin/python", "-c", script, KIT / "model", Path(np.__file__).parents[1], cwd="/")


def test_a_c_program_passes_the_kit(installed):
    lib = installed / "lib"
    flags = "-Wall", "-Wextra", "-Werror", f"-I{lib}", f"-L{lib}", "-lstreamer", f"-Wl,-rpath,{lib}"
    run("cc", ROOT / "examples/c/score.c", *flags, "-o", installed / "score")

    def answers(task, bodies):
        lines = "".join(json.dumps(body) + "\n" for body in bodies)
        return list(
            map(json.loads, run(installed / "score", task, installed / "kit", input=lines).splitlines())
        )

    scores = [(case, name) for case in cases("scores.jsonl") for name in NAMES]
    bodies = [
        {"events": [case["event"]], "context": case.get("context"), "model": name} for case, name in scores
    ]
    assert answers("score", bodies) == [[pytest.approx(case[name], rel=1e-9)] for case, name in scores]
    auctions = cases("auctions.jsonl")
    keys = "index", "probability", "price"
    assert answers("rank", [case["request"] for case in auctions]) == [
        [pytest.approx({key: won[key] for key in keys}, rel=1e-9) for won in case["winners"]]
        for case in auctions
    ]


@pytest.fixture(scope="module")
def go(installed):
    if not shutil.which("go"):
        pytest.skip("needs Go")
    lib = installed / "lib"
    settings = {"CGO_ENABLED": "1", "CGO_CFLAGS": f"-I{lib}", "CGO_LDFLAGS": f"-L{lib} -Wl,-rpath,{lib}"}
    settings |= {"CC": "cc", "STREAMER_FILE": str(installed / "kit"), "GOFLAGS": "-buildvcs=false"}
    return lambda *arguments: run("go", *arguments, cwd=ROOT / "examples/go", env=os.environ | settings)


def test_the_go_package_passes_the_kit(go):
    assert "--- PASS: TestAuctions" in go("test", "-count=1", "-v", "./streamer")


def test_the_go_ad_server_follows_a_topic_and_outlives_the_follower(installed, go, pipeline, tmp_path):
    go("build", "-o", tmp_path / "adserver", "./adserver")
    topic = Topic(pipeline)
    topic.send()
    address = f"127.0.0.1:{free_port()}"

    def version():
        try:
            return httpx.get(f"http://{address}/?query=red&user_id=7", trust_env=False).json()[0]["version"]
        except httpx.ConnectError:
            return None

    follow = [installed / "env/bin/streamer", "follow", tmp_path / "file", "--config", pipeline.path]
    processes = [subprocess.Popen(follow)]
    try:
        wait_until((tmp_path / "file").exists)
        processes.append(subprocess.Popen([tmp_path / "adserver", tmp_path / "file", address]))
        for number, full in enumerate((False, True, False), 2):
            topic.send(full)
            wait_until(lambda number=number: version() == number)
        processes[0].kill()
        processes[0].wait()
        topic.send()
        assert version() == 4
        processes.append(subprocess.Popen(follow))
        wait_until(lambda: version() == 5)
        processes[-1].terminate()
        assert processes[-1].wait(30) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_threads_get_whole_versions_while_the_file_changes(library, tmp_path):
    models = versions(12, full_at=6)
    body = {"events": events(50, seed=5)[0]}
    expected = {model.version: model.score_many(body["events"]) for model in models}
    file = MappedFile(tmp_path / "file", models[:1])

    def read(_):
        seen = [0]
        while seen[-1] < len(models):
            scores, info = reader.score(body)
            np.testing.assert_allclose(scores, expected[info.version], rtol=1e-9)
            seen.append(info.version)
        return seen

    with binding.Model(library, tmp_path / "file") as reader, ThreadPoolExecutor(4) as threads:
        readers = threads.map(read, range(4))
        for model in models[1:]:
            if not file.add([model]):
                file = MappedFile(tmp_path / "file", [model])
            wait_until(lambda model=model: reader.version == model.version)
        assert all(seen == sorted(seen) for seen in readers)

        (tmp_path / "damaged").write_bytes((tmp_path / "file").read_bytes()[:-1])
        (tmp_path / "damaged").replace(tmp_path / "file")
        time.sleep(0.1)
        assert reader.score(body)[1].version == len(models)
        # These models were made at the time 0.
        assert reader.age_s == pytest.approx(time.time(), abs=60)
    for name, cause in (("file", errno.EBADMSG), ("missing", errno.ENOENT)):
        with pytest.raises(OSError, match=os.strerror(cause)):
            binding.Model(library, tmp_path / name)


def test_a_key_gets_the_model_that_it_gets_in_python(library, tmp_path):
    split = {"late": 0.3, "next": 0.3}
    live, challenger = split_between("next", split)
    MappedFile(tmp_path / "file", [live, challenger])
    keys = [*range(-50, 50), 2**63, "", "Łódź", *("k" * size for size in range(40, 140))]
    with binding.Model(library, tmp_path / "file") as model:
        for key in keys:
            chosen = challenger if challenger_for(key, split) == "next" else live
            (score,), info = model.score({"events": [{"ad": 1}], "key": key})
            assert (info.model.decode(), info.version) == (chosen.name, chosen.version)
            assert score == pytest.approx(chosen.score({"ad": 1}), rel=1e-9)


def test_any_json_number_or_text_is_read_as_python_reads_it(kit):
    rng = random.Random(0)
    tokens = [repr(rng.random() * 10.0 ** rng.randint(-300, 300)) for _ in range(3000)]
    tokens += [
        "NaN",
        "-Infinity",
        "1e999",
        "1e-999",
        "0." + "3" * 50,
        "9" * 30,
        "-" + "9" * 30,
        str(2**64 - 1),
    ]
    tokens += ["9007199254740993.0", '"\\ud800"', '"\\udc00\\ud83d\\ude00"', "1" * 25 + ".5E-3"]
    text = ", ".join(f'{{"time": 1, "ad": {token}, "price": {token}}}' for token in tokens)
    scores, _ = kit.score(f'{{"events": [{text}]}}'.encode())
    np.testing.assert_allclose(
        scores, Scorer.load(KIT / "model").score_many(json.loads(f"[{text}]")), rtol=1e-9
    )


def test_a_seed_gives_the_draw_that_it_gives_in_python(kit):
    body = cases("auctions.jsonl")[0]["request"] | {"explore": True}
    seeded = [kit.rank(msgpack.packb(body | {"seed": seed}))[0]["score"].tolist() for seed in (5, None, None)]
    assert seeded[0] == pytest.approx([won.score for won in Scorer.load(KIT / "model").rank(**body, seed=5)])
    assert seeded[1] != seeded[2]


WORDS = {"query": " ".join(f"w{i}" for i in range(300))}
AD = {"ad": 1, "bid": 1}


@pytest.mark.parametrize(
    ("body", "message", "event"),
    [
        (b'{"candidates": [{}]', "not a map in valid JSON", -1),
        ({"candidate": []}, "unknown key", -1),
        ({"context": {}}, "no list of events", -1),
        ({"candidates": [AD] * 5001}, "over 1 MiB or 5,000 events", -1),
        (b" " * 2**20 + b"{}", "over 1 MiB or 5,000 events", -1),
        ({"candidates": [AD] * 5000, "context": WORDS}, "too many features", -1),
        ({"candidates": [AD] * 5000, "context": {"other": "x" * 10_000}}, "context is too large", -1),
        ({"candidates": [AD, AD | {"tags": [1] * 3000}]}, "over 2048 items", 1),
        ({"candidates": [AD], "context": {"tags": [1] * 3000}}, "over 2048 items", -1),
        ({"candidates": [AD, {"bid": "1"}]}, "must be a number", 1),
        ({"candidates": [AD], "cap": 1}, "must be a number", 0),
        ({"candidates": [AD], "model": "best"}, "a value that it cannot have", -1),
        ({"candidates": [AD], "slots": -1}, "a value that it cannot have", -1),
        ({"candidates": [AD], "slots": ["x" * 300]}, "a position may take", -1),
        ({"candidates": [AD], "position_field": "slot"}, "position_field must name", -1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(kit, body, message, event):
    with pytest.raises(binding.RefusedError, match=message) as raised:
        kit.rank(body)
    assert raised.value.event == event


def test_the_header_has_the_kernels_numbers(installed):
    defined = re.findall(r"#define STREAMER_(\w+) \((-\d+)\)", (installed / "lib/streamer.h").read_text())
    assert len(defined) == 3
    assert all(getattr(failures, name) == int(number) for name, number in defined)


def test_damaged_requests_and_files_crash_nothing(installed):
    fuzz = sys.executable, "-m", "tests.library.fuzz"
    run(*fuzz, installed / "kit", 30_000, installed / "lib/libstreamer.so", cwd=ROOT)
