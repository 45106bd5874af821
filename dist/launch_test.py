"""The launch tool, as users run it."""

import os
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

LAUNCH = os.environ["LAUNCH"]


def launch(flags, *command):
    return subprocess.run(
        [LAUNCH, *flags.split(), "--", *command], capture_output=True, text=True, check=False
    )


def start(script):
    """Starts two ranks that each print a line when ready, and returns those lines' last words."""
    job = subprocess.Popen(
        [LAUNCH, "--nproc=2", "--", "bash", "-c", script], stdout=subprocess.PIPE, text=True
    )
    return job, [job.stdout.readline().split()[-1] for _ in range(2)]


def wait_until_gone(pid):
    stat = Path(f"/proc/{pid}/stat")
    for _ in range(600):
        try:
            if stat.read_text().rsplit(")", 1)[1].split()[0] == "Z":
                return
        except OSError:
            return
        time.sleep(0.1)
    raise AssertionError(f"process {pid} is still there")


class LaunchTest(unittest.TestCase):
    def test_sets_variables_and_labels_output(self):
        flags = "--nproc=2 --nnodes=3 --node_rank=1 --master_addr=localhost --master_port=7"
        script = 'printf "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $0"; echo e >&2'
        done = launch(flags, "bash", "-c", script, "a 'b' $c")
        self.assertCountEqual(
            done.stdout.splitlines(),
            ["[rank 2] 2 0 6 localhost:7 a 'b' $c", "[rank 3] 3 1 6 localhost:7 a 'b' $c"],
        )
        self.assertCountEqual(done.stderr.splitlines(), ["[rank 2] e", "[rank 3] e"])

    def test_python_ranks_meet_on_the_reserved_port(self):
        script = (
            "import torch.distributed as d; d.init_process_group('gloo'); d.barrier();"
            " d.destroy_process_group()"
        )
        done = launch("--nproc=2", "env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-c", script)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_a_failure_ends_the_others(self):
        done = launch("--nproc=2", "bash", "-c", "[[ $RANK == 1 ]] && exit 7; sleep 9999")
        self.assertEqual(done.returncode, 7)
        self.assertEqual(done.stderr, "launch: rank 1 exited with status 7\n")

    def test_restarts_are_bounded(self):
        script = "echo run; (( TORCHELASTIC_RESTART_COUNT == 2 ))"
        for restarts, code, runs in [(1, 1, 2), (5, 0, 3)]:
            done = launch(f"--max_restarts={restarts}", "bash", "-c", script)
            self.assertEqual((done.returncode, done.stdout.count("run")), (code, runs))

    def test_signals_that_stop_nothing_leave_restarts_on(self):
        self.addCleanup(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN))
        for name in ["HUP", "USR1"]:
            script = (
                "(( TORCHELASTIC_RESTART_COUNT == 1 )) && exit; "
                f"trap '' USR1; kill -{name} $PPID; sleep 0.5; exit 1"
            )
            self.assertEqual(launch("--max_restarts=1", "bash", "-c", script).returncode, 0, name)

    def test_forwards_signals(self):
        job, _ = start("trap 'echo got; exit 143' TERM; echo ready; while sleep 0.1; do :; done")
        job.send_signal(signal.SIGTERM)
        self.assertEqual(job.communicate()[0].count("got"), 2)
        self.assertEqual(job.returncode, 143)

    def test_killing_the_launcher_leaves_not_even_grandchildren(self):
        job, sleepers = start("sleep 9999 & echo $!; wait")
        job.kill()
        job.communicate()
        for pid in sleepers:
            wait_until_gone(pid)

    def test_bad_usage(self):
        for flags in [
            "--nproc=0",
            "--nproc=x",
            "--nnodes=2",
            "--node_rank=1",
            "--master_port=99999",
        ]:
            self.assertEqual(launch(flags, "true").returncode, 2, flags)
        self.assertEqual(launch("").returncode, 2)
        self.assertIn("cannot run absent-program", launch("", "absent-program").stderr)


if __name__ == "__main__":
    unittest.main()
