import io
import subprocess
import sys
import tokenize
from itertools import groupby
from pathlib import Path

import pytest

from streamer.compiled import cache

HASH = "from streamer.events.hashing import hash_text; print(hash_text('ad'))"


def test_a_cached_kernel_runs_without_the_compiler():
    def run(program):
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    compiled = run(HASH).stdout
    loaded = run(f"{HASH}; import sys; print('numba.np.arraymath' in sys.modules)").stdout
    assert loaded.split() == [compiled.strip(), "False"]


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
        return subprocess.check_output([sys.executable, tmp_path / "module.py"], text=True).split()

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
