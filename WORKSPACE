workspace(name = "baton")

load("//third_party:libtorch.bzl", "libtorch")
load("//third_party:prefix.bzl", "prefix_repositories")

libtorch(name = "libtorch")

prefix_repositories()
