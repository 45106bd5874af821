"""Lets a MODULE.bazel choose its LibTorch. See docs/depending.md."""

load("//third_party:libtorch.bzl", "LIBTORCH_ATTRS", libtorch_repository = "libtorch")

def _libtorch_impl(ctx):
    # A program has one LibTorch, so only the root module chooses it.
    sources = [tag for module in ctx.modules if module.is_root for tag in module.tags.source]
    if len(sources) > 1:
        fail("Call libtorch.source() at most once.")
    attributes = {name: getattr(tag, name) for tag in sources for name in LIBTORCH_ATTRS}
    libtorch_repository(name = "libtorch", **attributes)
    return ctx.extension_metadata(reproducible = True)

libtorch = module_extension(
    implementation = _libtorch_impl,
    tag_classes = {"source": tag_class(attrs = LIBTORCH_ATTRS)},
    doc = "Makes @libtorch, from `libtorch.source(...)` or else from $LIBTORCH_ROOT.",
)
