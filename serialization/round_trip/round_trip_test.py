"""Runs the round trips of every format in one process, so that PyTorch is imported once."""

import unittest

from serialization.round_trip.dcp_tests import DcpTest
from serialization.round_trip.safetensors_tests import SafetensorsTest
from serialization.round_trip.tool_tests import ToolTest
from serialization.round_trip.torch_save_tests import TorchSaveTest

__all__ = ["DcpTest", "SafetensorsTest", "ToolTest", "TorchSaveTest"]

if __name__ == "__main__":
    unittest.main()
