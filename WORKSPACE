workspace(name = "baton")

load("//:deps.bzl", "baton_dependencies")
load("//third_party:prefix.bzl", "prefix_repositories")
load("//third_party:tensorboard.bzl", "tensorboard")

# The pinned libraries come first, so that nothing is downloaded in their place.
prefix_repositories()

baton_dependencies()

tensorboard(name = "baton_tensorboard")
