import io
import os
import subprocess
import sys
import tokenize
from contextlib import closing
from itertools import groupby
from pathlib import Path

import numba
import pytest
from numba.core import event

from streamer import precompile, warm_up
from streamer.compiled import cache, folders, processor
from streamer.compiled.kernels import brief_kernel, helper, inline, kernel
from streamer.errors import StreamerError

HASH = "from streamer.events.hashing import hash_text; print(hash_text('ad'))"

#: Prints the kernels that no step has compiled or loaded. Spliced ones are parts of their callers.
NOT_COMPILED = """
import importlib, pkgutil, streamer
from streamer.compiled.kernels import Export, Kernel
from streamer.precompile import STEPS
for step in STEPS:
    step()
for module in pkgutil.walk_packages(streamer.__path__, "streamer."):
    if module.name != "streamer.__main__":
        for each in vars(importlib.import_module(module.name)).values():
            each = each.kernel if isinstance(each, Export) else each
            if isinstance(each, Kernel) and "inline" not in each.targetoptions:
                if not each.dispatcher.signatures:
                    print(f"{each.py_func.__module__}.{each.py_func.__name__}")
"""


def run_python(*arguments, **variables):
    return subprocess.check_output(
        [sys.executable, *arguments], text=True, env=os.environ | variables
    ).split()


def test_a_cached_kernel_runs_without_the_compiler():
    compiled = run_python("-c", HASH)
    loaded = run_python("-c", f"{HASH}; import sys; print('numba.np.arraymath' in sys.modules)")
    assert loaded == [*compiled, "False"]


def double(number):
    return 2 * number


def compiles():
    """Whether a process that starts now would compile the kernel."""
    fresh = kernel(double)
    assert fresh(21) == 42
    return bool(fresh.dispatcher.stats.cache_misses)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The installation's folder. It and the user's are empty."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(folders, "_INSTALLED", tmp_path / "installed")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "installed"


def test_a_users_environments_share_kernels_and_each_keeps_them_for_its_other_users(installed, monkeypatch):
    assert compiles()
    monkeypatch.setattr(folders, "_INSTALLED", installed.with_name("second"))
    assert not compiles()
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert not compiles()


def test_with_nowhere_to_write_a_kernel_runs_and_one_warning_says_what_to_do(installed, monkeypatch, caplog):
    installed.touch()
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    cache._warn_of_no_folder.cache_clear()
    assert compiles()
    assert compiles()
    assert caplog.text.count("Run `streamer compile`") == 1


def test_numbas_cache_dir_replaces_both_folders(installed, tmp_path, monkeypatch):
    assert compiles()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "own"))
    assert compiles()
    assert not compiles()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-100]),
        lambda file: file.write_bytes(file.read_bytes().replace(b"double", b"treble")),
        lambda file: file.chmod(0o664),
        lambda file: file.chmod(0o646),
    ],
    ids=["empty", "cut", "changed", "the group's", "everyone's"],
)
def test_a_file_that_is_damaged_or_that_others_can_write_is_replaced(installed, tmp_path, spoil):
    assert compiles()
    for file in tmp_path.rglob("*.kernel"):
        spoil(file)
    assert compiles()
    assert not compiles()


@pytest.mark.parametrize("mode", [0o775, 0o1777])
def test_a_folder_that_others_can_write_to_is_not_used(installed, mode):
    assert folders.write(installed, "name", b"code")
    installed.chmod(mode)
    assert folders.read(installed, "name") is None
    assert not folders.write(installed, "name", b"code")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("given", [".", "name.kernel"])
def test_nothing_that_another_user_owns_is_read(installed, given):
    assert folders.write(installed, "name", b"code")
    os.chown(installed / given, 54321, -1)
    assert folders.read(installed, "name") is None


@pytest.mark.parametrize("setting", ["BOUNDSCHECK", "OPT", "CPU_NAME"])
def test_kernels_that_are_compiled_differently_are_kept_apart(installed, monkeypatch, setting):
    assert compiles()
    fresh = kernel(double).dispatcher
    key = (numba.int64,), fresh.targetctx
    with monkeypatch.context() as patch:
        patch.setattr(numba.config, setting, "another")
        assert fresh._cache.load_overload(*key) is None
    assert fresh._cache.load_overload(*key) is not None


def test_a_full_folder_loses_the_files_that_were_used_longest_ago(installed, monkeypatch):
    for age, name in enumerate("abc"):
        folders.write(installed, name, bytes(1000))
        os.utime(installed / f"{name}.kernel", (100 - age, 100 - age))
    folders.read(installed, "c")
    monkeypatch.setattr(folders, "_MAX_BYTES", 2500)
    folders._trim.cache_clear()
    folders.write(installed, "d", b"")
    assert sorted(file.stem for file in installed.iterdir()) == ["a", "c", "d"]


@pytest.mark.parametrize(
    ("machine", "name", "features", "is_safe"),
    [
        ("x86_64", "generic", "", True),
        ("x86_64", "haswell", "+avx2,-avx512f,-sha", True),
        ("x86_64", "skylake-avx512", "+avx2,+avx512f,-sha", False),
        ("x86_64", "x86-64-v4", "", False),
        ("aarch64", "generic", "", True),
        ("aarch64", "neoverse-v1", "+avx2,-avx512f", False),
    ],
)
def test_another_processors_kernels_are_taken_only_if_this_one_can_run_them(machine, name, features, is_safe):
    assert processor.can_run(machine, name, features, "+avx2,-avx512f,+sha") == is_safe


@pytest.mark.slow
def test_kernels_that_were_compiled_for_any_processor_are_found_on_this_one(tmp_path):
    program = f"{HASH}; from streamer.compiled import processor; processor.note()"
    program += (
        "; from streamer.events.hashing import _hash_all; print(len(_hash_all.dispatcher.stats.cache_hits))"
    )
    hashed, hits = run_python("-c", program, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic")
    assert hits == "0"
    assert run_python("-c", program, NUMBA_CACHE_DIR=str(tmp_path)) == [hashed, "1"]


@pytest.mark.slow
def test_compile_covers_every_kernel_of_the_service_and_the_scorer():
    for_train_and_evaluate = {
        "streamer.models.parallel._add_rows",
        "streamer.models.slots._renumber",
        "streamer.training.as_served._serve",
    }
    for_c = {"streamer.library.entries.live_fact", "streamer.library.entries.serve"}
    cached_within_its_caller = {"streamer.models.forgetting._median"}
    assert set(run_python("-c", NOT_COMPILED)) - cached_within_its_caller == for_train_and_evaluate | for_c


@pytest.mark.slow
def test_a_step_leaves_its_kernels_and_a_mark_for_the_next_start(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    steps = [warm_up.compile_avro, warm_up.compile_json]
    with closing(precompile.Compilation(steps[:1])) as compilation:
        assert compilation.wait()
    assert precompile.not_yet_run(steps) == steps[1:]
    assert list(tmp_path.rglob("*.avro_kernel._transcode.*"))


def test_compile_says_so_if_it_has_nowhere_to_write(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", os.devnull)
    with pytest.raises(StreamerError, match="cannot keep compiled kernels in /dev/null"):
        precompile.compile_kernels()


def code_tokens(source):
    """Without comments, and without texts that are a statement of their own."""
    layout = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING)
    tokens = [each for each in tokenize.tokenize(io.BytesIO(source).readline) if each.type not in layout]
    statements = [
        list(group) for ends, group in groupby(tokens, lambda each: not each.string.strip()) if not ends
    ]
    return [
        ["".join(each.string.split()) for each in statement]
        for statement in statements
        if [each.type for each in statement] != [tokenize.STRING]
    ]


def test_the_caches_key_has_all_of_the_code_and_none_of_the_prose():
    for path in Path(cache.__file__).parents[1].rglob("*.py"):
        source = path.read_bytes()
        assert code_tokens(cache.without_prose(source)) == code_tokens(source), path


@pytest.mark.slow
def test_only_a_change_to_the_code_compiles_a_kernel_again(tmp_path):
    def compiles(prose, result):
        source = f'"""{prose}"""\nfrom streamer.compiled.kernels import kernel\n' + f"# {prose}\n" * len(
            prose
        )
        source += f'@kernel\ndef one():\n    """{prose}"""\n    return {result}  # {prose}\n'
        (tmp_path / "module.py").write_text(source + "print(one(), len(one.dispatcher.stats.cache_misses))")
        return run_python(tmp_path / "module.py", NUMBA_CACHE_DIR=str(tmp_path))

    assert compiles("One.", 1) == ["1", "1"]
    assert compiles("Another.", 1) == ["1", "0"]
    assert compiles("Another.", 2) == ["2", "1"]


@pytest.mark.parametrize(
    "line",
    ["from streamer.a.b import ONE", "from streamer.a import b", "from streamer.a import (\n    b,\n)"],
)
def test_the_caches_key_follows_either_form_of_import(line, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "user.py").write_text(line)
    stamps = set()
    for value in (1, 2):
        (tmp_path / "a" / "b.py").write_text(f"ONE = {value}")
        cache._stamp.cache_clear()
        stamps.add(cache._stamp(tmp_path / "user.py"))
    assert len(stamps) == 2


@helper
def triple(number):
    return 3 * number


@inline
def triple_inline(number):
    return triple(number)


def test_a_helper_is_compiled_once_for_callers_of_every_kind(installed):
    with event.install_recorder("numba:compile") as recorder:
        assert kernel(lambda number: triple(number) + triple_inline(number))(1) == 6
        assert brief_kernel(lambda number: triple(number))(1) == 3
    compiled = [each.data["dispatcher"].py_func for _, each in recorder.buffer if each.is_start]
    assert compiled.count(triple) == 1
