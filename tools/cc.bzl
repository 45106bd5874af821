"""Baton's C++ rules: the standard ones, with its include prefix, warnings and precompiled headers."""

# Loading it is the check.
# buildifier: disable=load
load("@baton_abseil_check//:checked.bzl", "ABSEIL_CHECKED")  # @unused
load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:cc_test.bzl", "cc_test")

_WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-designated-field-initializers"]

def _compile(rule, deps = [], copts = [], precompiled = True, **kwargs):
    header = "torch" if "//third_party:libtorch" in deps else "plain"
    checks = [Label("//tools/requirements:language")]
    if header == "torch":
        checks.append(Label("//tools/requirements:libtorch"))
    if [dep for dep in deps if dep.startswith("@googletest")]:
        header += "_test"
    copts = copts + select({Label("//tools:strict"): _WARNINGS, "//conditions:default": []})
    if precompiled and kwargs.get("srcs"):
        pch = Label("//tools/precompiled:" + header)
        path = ["$(BINDIR)", pch.workspace_root, pch.package, header + ".pch"]
        flags = ["-include-pch", "/".join([part for part in path if part]), "-Xclang", "-fno-validate-pch"]
        copts += select({Label("//tools:precompile"): flags, "//conditions:default": []})
        deps = deps + select({Label("//tools:precompile"): [pch], "//conditions:default": []})

    # This repository's own build pins everything that the checks look at.
    deps = deps + select({Label("//tools:strict"): [], "//conditions:default": checks})
    rule(deps = deps, copts = copts, **kwargs)

def baton_cc_library(name, **kwargs):
    """A cc_library whose headers are included as `baton/PACKAGE/NAME.h`.

    A target that uses LibTorch, if only through another's header, lists `//third_party:libtorch`
    itself. One with `copts` that change the language or the processor passes `precompiled = False`.

    Args:
      name: the target's name.
      **kwargs: as for cc_library.
    """
    _compile(
        cc_library,
        name = name,
        include_prefix = "baton/" + native.package_name(),
        strip_include_prefix = ".",
        **kwargs
    )

def baton_cc_binary(name, **kwargs):
    _compile(cc_binary, name = name, **kwargs)

def baton_cc_test(name, deps = [], own_main = False, size = "small", **kwargs):
    """A GoogleTest of NAME.cc, unless `srcs` are given. LibTorch gets a fixed seed.

    Args:
      name: the target's name.
      deps: as for cc_test, without GoogleTest.
      own_main: whether the test or one of `deps` defines `main`.
      size: as for cc_test.
      **kwargs: as for cc_test.
    """
    kwargs.setdefault("srcs", [name + ".cc"])
    if "//third_party:libtorch" in deps:
        deps = deps + ["//tools/testing:seed"]
    googletest = "@googletest//:gtest" if own_main else "@googletest//:gtest_main"
    _compile(cc_test, name = name, deps = deps + [googletest], size = size, timeout = kwargs.pop("timeout", "moderate"), **kwargs)
