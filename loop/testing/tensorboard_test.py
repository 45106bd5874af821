"""TensorBoard's own readers must read what the tracker writes."""

import math
import os
import subprocess
import tempfile
import unittest

import numpy as np
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator


class TensorBoardTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        run = cls.enterClassContext(tempfile.TemporaryDirectory())
        subprocess.run([os.environ["WRITE_EVENTS"], run], check=True)
        cls.folder = os.path.join(run, "tensorboard")
        sizes = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
        cls.events = event_accumulator.EventAccumulator(cls.folder, sizes).Reload()

    def test_a_resumed_run_hides_the_later_steps_of_the_first(self):
        scalars = [(event.step, event.value) for event in self.events.Scalars("train/loss")]
        self.assertEqual(scalars, [(1, 0.5), (2, 1.0), (3, 1.5), (4, -4.0)])

    def test_the_plugins_reader_agrees(self):
        events = plugin_event_accumulator.EventAccumulator(self.folder).Reload()
        for tag, plugin in (("train/loss", "scalars"), ("train/squares", "histograms")):
            self.assertEqual(events.SummaryMetadata(tag).plugin_data.plugin_name, plugin)
            self.assertEqual([event.step for event in events.Tensors(tag)], [1, 2, 3, 4])

    def test_nan_under_a_name_that_is_not_utf8(self):
        self.assertTrue(math.isnan(self.events.Scalars("train/naïve\ufffd")[0].value))

    def test_histograms_match_numpy(self):
        events = self.events.Histograms("train/squares")
        self.assertEqual([event.step for event in events], [1, 2, 3, 4])
        for event in events:
            values = np.arange(-10, 90) ** 2 * event.step - 50
            counts, edges = np.histogram(values, bins=8)
            found = event.histogram_value
            self.assertEqual(found.bucket, counts.tolist())
            np.testing.assert_allclose(found.bucket_limit, edges[1:])
            self.assertEqual(
                (found.min, found.max, found.num, found.sum, found.sum_squares),
                (values.min(), values.max(), 100, values.sum(), (values**2).sum()),
            )

    def test_a_constant_has_one_bucket(self):
        found = self.events.Histograms("train/constant")[0].histogram_value
        self.assertEqual((found.bucket_limit, found.bucket), ([2.5], [3]))


if __name__ == "__main__":
    unittest.main()
