"""The compilation cache is a setting of the whole process, so each run is a process of its own."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import jax

import jaxsemiring as js

PROGRAM = """
import sys, jax, jaxsemiring as js, numpy as np
{start}
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for function in (jax.lax.sin, jax.lax.cos, jax.lax.exp)[: int(sys.argv.pop())]:
    jax.jit(function)(np.float32(1))
print(events.count("/jax/compilation_cache/cache_hits"))
"""
AS_A_COMMAND = """
import contextlib, jaxsemiring.cli
count, sys.argv = sys.argv[-1], ["jaxsemiring", "--version"]
with contextlib.suppress(SystemExit):
    jaxsemiring.cli.main()
sys.argv.append(count)
"""


def hits(home, programs, start=AS_A_COMMAND):
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment |= {"XDG_CACHE_HOME": str(home), "HOME": str(home), "PYTHONPATH": str(Path(js.__file__).parents[1])}
    command = [sys.executable, "-c", PROGRAM.format(start=start), str(programs)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, cwd=home)
    assert "compilation cache" not in done.stderr
    return int(done.stdout.split()[-1])


def test_a_damaged_cache_costs_one_slow_run_and_python_shares_it(tmp_path):
    assert hits(tmp_path, 2) == 0
    (cut,) = tmp_path.rglob("jit_sin-*-cache")
    cut.write_bytes(cut.read_bytes()[:-20])
    (timeless,) = tmp_path.rglob("jit_cos-*-atime")
    timeless.unlink()
    assert hits(tmp_path, 3) == 1
    assert hits(tmp_path, 3, "js.enable_cache()") == 3


def test_only_the_thousand_entries_that_were_used_last_are_kept(tmp_path):
    assert hits(tmp_path, 1) == 0
    (used,) = tmp_path.rglob("jit_sin-*-cache")
    for age in range(1200):
        (used.parent / f"old-{age:064}-cache").write_bytes(zlib.compress(b"x"))
        (used.parent / f"old-{age:064}-atime").write_bytes((2000 - age).to_bytes(8, "little"))
    assert hits(tmp_path, 1) == 1
    left = {path.name for path in used.parent.glob("old-*")}
    assert left == {f"old-{age:064}-{kind}" for age in range(999) for kind in ("cache", "atime")}


def test_only_damaged_entries_leave_a_folder_of_the_users_own(tmp_path):
    whole, empty, spoilt = (tmp_path / f"jit_f-{digit * 64}-cache" for digit in "abc")
    contents = {whole: zlib.compress(b"x"), spoilt: zlib.compress(b"y"), empty: b"", tmp_path / "my-cache": b"mine"}
    for path, content in contents.items():
        path.write_bytes(content)
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        js.enable_cache()
        assert [path.exists() for path in contents] == [True, True, False, True]
        spoilt.write_bytes(b"\0" * 8)  # It was whole when it was last checked.
        js.enable_cache()
        assert [path.exists() for path in contents] == [True, False, False, True]
        assert jax.config.jax_compilation_cache_dir == str(tmp_path)
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
