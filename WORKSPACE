workspace(name = "baton")

load("//third_party:libtorch.bzl", "libtorch")
load("//third_party:prefix.bzl", "prefix_repositories")
load("//third_party:tensorboard.bzl", "tensorboard")

libtorch(name = "libtorch")

prefix_repositories()

tensorboard(name = "baton_tensorboard")
