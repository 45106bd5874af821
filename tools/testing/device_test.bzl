"""Tests that are compiled once, and run both on the CPU and on the accelerator."""

load("//tools:cc.bzl", "baton_cc_library", "baton_cc_test")

def baton_cc_portable_test(name, deps, cpu_srcs = [], **kwargs):
    """A `baton_cc_test` on the CPU, and its cases as a library, NAME_cases.

    A test that links that library and `//tools/testing:device` runs the cases on the accelerator.
    They take their device from `World::device` or `testing::DeviceUnderTest`.

    Args:
      name: the target's name.
      deps: as for baton_cc_test.
      cpu_srcs: further cases, which only the CPU runs.
      **kwargs: as for baton_cc_test.
    """
    baton_cc_library(
        name = name + "_cases",
        testonly = True,
        srcs = kwargs.pop("srcs", [name + ".cc"]),
        visibility = ["//tools/testing:__pkg__"],
        deps = deps + ["//tools/testing:device_under_test", "@googletest//:gtest"],
        alwayslink = True,
    )
    baton_cc_test(name = name, srcs = cpu_srcs, deps = deps + [name + "_cases"], **kwargs)
