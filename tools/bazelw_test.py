"""Runs bazelw and tools/*_env in a temporary checkout, with mocks for conda and Bazel."""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).parents[1]
ENVIRONMENTS = ["bazel", "compiler", "libraries"]

# All of PATH, so that no real conda is found.
SYSTEM_TOOLS = """bash cat chmod curl cut dirname find flock grep mkdir mv readlink realpath rm sed
    sha256sum sleep sort tail tee touch uname""".split()  # noqa: SIM905

# Logs its call, installs half, waits while $HOME/hold exists, and installs a Bazel that echoes.
MOCK_CONDA = r"""#!/usr/bin/env bash
# Without a trap, Bash survives a SIGINT that arrives just as a child exits. A real conda does not.
trap 'exit 130' INT
[[ $1 == create && $3 == --prefix && ! -e $4 ]] || exit 64
echo "${0##*/} ${*:5}" >>"$HOME/calls"
mkdir -p "$4/bin" "$4/conda-meta"
for ((i = 0; i < 300; ++i)); do echo "Linking package $i"; done
touch "$HOME/started"
while [[ -e $HOME/hold ]]; do sleep 0.02; done
[[ ! -e $HOME/fail ]] || { echo "nothing provides it" >&2; exit 1; }
touch "$4/conda-meta/two-words-1.2-h0_3.json"
cat >"$4/bin/bazel-real" <<'END'
#!/usr/bin/env bash
printf '%s\n' "$@"
exit "${BAZEL_STATUS:-0}"
END
chmod +x "$4/bin/bazel-real"
"""


class BazelwTest(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.checkout = self.home / "a checkout"
        self.locks = self.checkout / "third_party/locks"
        self.locks.mkdir(parents=True)
        (self.checkout / "tools").mkdir()
        for name in ["bazelw", "tools/conda.sh", "tools/install_env", "tools/lock_env"]:
            shutil.copy(SOURCE / name, self.checkout / name)
        for name in ENVIRONMENTS:
            (self.locks / f"{name}.txt").write_text(f"# Requested: {name}\n\n{name}=1=0\n")
        self.bin = self.home / "bin"
        self.bin.mkdir()
        for name in SYSTEM_TOOLS:
            if path := shutil.which(name):
                (self.bin / name).symlink_to(path)
        self.release = self.home / "release"
        self.env = {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "BATON_MICROMAMBA_URL": self.release.as_uri(),
        }

    def provide(self, tool="micromamba"):
        (self.bin / tool).write_text(MOCK_CONDA)
        (self.bin / tool).chmod(0o755)

    def publish(self, checksummed):
        if not shutil.which("curl"):
            self.skipTest("curl is not installed")
        self.release.write_text(MOCK_CONDA)
        digest = hashlib.sha256(checksummed.encode()).hexdigest()
        self.release.with_suffix(".sha256").write_text(digest + "\n")

    def start(self, program, *arguments):
        process = subprocess.Popen(
            [self.checkout / program, *arguments],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.enterContext(process)
        self.addCleanup(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=60)
        self.assertEqual(process.returncode, status, err)
        return out.splitlines(), err

    def call(self, *command, status=0):
        return self.finish(self.start(*command), status)

    def start_and_hold(self):
        """Returns a bazelw that is halfway through its first install."""
        (self.home / "started").unlink(missing_ok=True)
        (self.home / "hold").touch()
        process = self.start("bazelw", "version")
        while not (self.home / "started").exists():
            self.assertIsNone(process.poll())
            time.sleep(0.01)
        return process

    def installs(self):
        calls = self.home / "calls"
        return calls.read_text().splitlines() if calls.exists() else []

    def test_installs_once_and_then_runs_bazel(self):
        self.provide()
        out, err = self.call("bazelw", "run", "//a", "--", "two words", "")
        self.assertEqual(out[2:], ["run", "//a", "--", "two words", ""])
        self.assertIn(f"into {self.home}/.cache/baton/", err)
        self.assertLess(len(err.splitlines()), 30)
        self.env["BAZEL_STATUS"] = "3"
        self.assertEqual(self.call("bazelw", "test", status=3)[1], "")
        call = "micromamba --override-channels --channel conda-forge {}=1=0"
        self.assertEqual(self.installs(), [call.format(name) for name in ENVIRONMENTS])

    def test_installs_cuda_only_when_asked(self):
        self.provide()
        (self.locks / "cuda.txt").write_text("cuda=1=0\n")

        def libtorch(*arguments):
            rc = self.call("bazelw", *arguments)[0][1].removeprefix("--bazelrc=")
            return Path(rc).read_text().split("LIBTORCH_ROOT=")[1].splitlines()[0]

        self.assertIn("/envs/libraries-", libtorch("run", "//a", "--", "--config=cuda"))
        self.assertEqual(len(self.installs()), len(ENVIRONMENTS))
        self.assertIn("/envs/cuda-", libtorch("build", "--config=cuda"))
        self.assertIn("/envs/cuda-", libtorch("build", "--config", "cuda"))

    def test_prefers_micromamba_then_mamba_then_conda(self):
        for tool in ["conda", "mamba", "micromamba"]:
            self.provide(tool)
            self.env["BATON_CACHE"] = str(self.home / tool)
            self.call("tools/install_env", "bazel")
            self.assertEqual(self.installs()[-1].split()[0], tool)

    def test_only_new_pins_make_a_new_environment(self):
        self.provide()
        first, _ = self.call("tools/install_env", "bazel")
        (self.locks / "bazel.txt").write_text("# Another comment\nbazel=1=0\n")
        self.assertEqual(self.call("tools/install_env", "bazel")[0], first)
        (self.locks / "bazel.txt").write_text("bazel=2=0\n")
        self.assertNotEqual(self.call("tools/install_env", "bazel")[0], first)

    def test_starts_over_after_an_interrupted_install(self):
        self.provide()
        for number in [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]:
            process = self.start_and_hold()
            os.killpg(process.pid, number)
            self.assertEqual(process.communicate(timeout=60)[0], "")
            self.assertNotEqual(process.returncode, 0)
        (self.home / "hold").unlink()
        self.assertEqual(self.call("bazelw", "version")[0][-1], "version")
        self.assertEqual(len(self.installs()), 3 + len(ENVIRONMENTS))

    def test_a_failed_install_shows_why_and_is_tried_again(self):
        self.provide()
        (self.home / "fail").touch()
        out, err = self.call("bazelw", "version", status=1)
        self.assertEqual(out, [])
        self.assertIn("nothing provides it", err)
        (self.home / "fail").unlink()
        self.assertEqual(self.call("bazelw", "version")[0][-1], "version")

    def test_two_calls_at_once_share_one_install(self):
        self.provide()
        first = self.start_and_hold()
        second = self.start("bazelw", "version")
        self.assertIn("waiting for another install", second.stderr.readline())
        (self.home / "hold").unlink()
        self.assertEqual(self.finish(first)[0], self.finish(second)[0])
        self.assertEqual(len(self.installs()), len(ENVIRONMENTS))

    def test_fetches_micromamba_once(self):
        self.publish(checksummed=MOCK_CONDA)
        out, err = self.call("bazelw", "version")
        self.assertEqual(out[-1], "version")
        self.assertEqual(err.count("baton: fetching"), 1)

    def test_never_runs_a_download_with_the_wrong_checksum(self):
        self.publish(checksummed="something else")
        for _ in range(2):
            self.assertIn("checksum is", self.call("bazelw", "version", status=1)[1])
        self.release.with_suffix(".sha256").unlink()
        self.assertIn("fetch micromamba's checksum", self.call("bazelw", "version", status=1)[1])
        self.release.unlink()
        self.assertIn("could not fetch micromamba;", self.call("bazelw", "version", status=1)[1])
        self.assertEqual(self.installs(), [])

    def test_passes_its_settings_to_bazel(self):
        self.provide()
        self.env |= {"BATON_CACHE": "relative", "LIBTORCH_ROOT": '/Jo\'s "own" torch'}
        out, _ = self.call("bazelw", "version")
        rc = Path(out[1].removeprefix("--bazelrc=")).read_text()
        lines = [shlex.split(line) for line in rc.splitlines()]
        self.assertIn(["common", f"--disk_cache={self.home}/relative/disk"], lines)
        self.assertIn(["common", f"--repo_env=LIBTORCH_ROOT={self.env['LIBTORCH_ROOT']}"], lines)

    def test_refuses_an_unusable_cache_before_installing(self):
        self.provide()
        (self.home / "file").touch()
        for cache in ["file/cache", *(f"a{character}b" for character in " \t\"'\\$,:")]:
            self.env["BATON_CACHE"] = cache
            self.assertIn("set BATON_CACHE", self.call("bazelw", "version", status=1)[1])
        self.assertEqual(self.installs(), [])

    def test_names_an_unknown_environment(self):
        self.assertIn("'nope'", self.call("tools/install_env", "nope", status=1)[1])

    def test_lock_env_rewrites_the_pins_and_keeps_the_head(self):
        self.provide()
        self.call("tools/lock_env", "bazel")
        pins = (self.locks / "bazel.txt").read_text()
        self.assertEqual(pins, "# Requested: bazel\ntwo-words=1.2=h0_3\n")


if __name__ == "__main__":
    unittest.main()
