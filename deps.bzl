"""Declares Baton's dependencies in a WORKSPACE. See docs/depending.md."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//third_party:abseil_check.bzl", "abseil_check")
load("//third_party:archives.bzl", "ARCHIVES")
load("//third_party:libtorch.bzl", "libtorch")
load("//third_party:system_library.bzl", "SYSTEM_LIBRARIES", "system_library")

# buildifier: disable=unnamed-macro
def baton_dependencies(libtorch_path = None, libtorch_urls = None, libtorch_sha256 = None, libtorch_target = None):
    """Declares each repository that Baton's libraries need, unless one of its name exists.

    LibTorch is looked for only when a target needs it; by default in $LIBTORCH_ROOT. So are the
    system's libcurl, OpenSSL, PCRE2 and utf8proc, which only //lm needs.

    Args:
      libtorch_path: an unpacked archive, pip's `torch` folder or a conda prefix.
      libtorch_urls: mirrors of a LibTorch archive.
      libtorch_sha256: that archive's checksum.
      libtorch_target: a cc_library of your own with LibTorch's headers and libraries.
    """
    for name, archive in ARCHIVES.items():
        maybe(http_archive, name = name, **archive)
    for name, library in SYSTEM_LIBRARIES.items():
        maybe(system_library, name = name, **library)
    maybe(abseil_check, name = "baton_abseil_check")
    maybe(
        libtorch,
        name = "libtorch",
        path = libtorch_path,
        sha256 = libtorch_sha256,
        target = libtorch_target,
        urls = libtorch_urls,
    )
