import tempfile
import unittest
from pathlib import Path

from tools.checks.count_tests import count

PASSING = '<testcase name="a" status="run"/>'


def finished(name):
    return {"id": {"buildFinished": {}}, "finished": {"exitCode": {"name": name}}}


def target(label, **payload):
    return {"id": {"targetCompleted": {"label": label}}, **payload}


class CountTest(unittest.TestCase):
    def result(self, status, cases):
        report = Path(self.enterContext(tempfile.TemporaryDirectory(" x")), "test.xml")
        report.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
        outputs = [{"name": "test.xml", "uri": report.as_uri()}]
        return {"id": {}, "testResult": {"status": status, "testActionOutput": outputs}}

    def check(self, events, **expected):
        self.assertEqual(dict(+count(events)), expected)

    def test_counts_cases(self):
        failing = "<testcase><failure/><failure/></testcase><testcase><error/></testcase>"
        skipped = '<testcase><skipped/></testcase><testcase status="notrun"/>'
        results = [self.result("PASSED", PASSING * 2 + skipped), self.result("FAILED", failing)]
        self.check([*results, finished("TESTS_FAILED")], passed=2, failed=2, skipped=2)

    def test_a_failed_target_fails_whatever_its_report_says(self):
        results = [self.result("FAILED", PASSING), self.result("TIMEOUT", "<cut")]
        self.check([*results, finished("TESTS_FAILED")], passed=1, failed=2)

    def test_each_target_that_did_not_build_is_a_failure(self):
        events = [
            target("//:built", completed={"success": True}),
            target("//:incompatible", aborted={"reason": "SKIPPED"}),
            target("//:uncompiled", completed={}),
            target("//:unanalysed", aborted={"reason": "ANALYSIS_FAILURE"}),
        ]
        self.check([*events, finished("BUILD_FAILURE")], failed=2)

    def test_only_a_run_that_succeeded_has_no_failure(self):
        passing = self.result("PASSED", PASSING)
        self.check([passing, finished("SUCCESS")], passed=1)
        self.check([passing, finished("BUILD_FAILURE")], passed=1, failed=1)
        self.check([passing], passed=1, failed=1)


if __name__ == "__main__":
    unittest.main()
