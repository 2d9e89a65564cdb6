import subprocess
import sys

HASH = "from streamer.events.hashing import hash_text; print(hash_text('ad'))"


def test_a_cached_kernel_runs_without_the_compiler():
    def run(program):
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    compiled = run(HASH).stdout
    loaded = run(f"{HASH}; import sys; print('numba.np.arraymath' in sys.modules)").stdout
    assert loaded.split() == [compiled.strip(), "False"]
