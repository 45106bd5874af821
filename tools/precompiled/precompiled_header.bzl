"""Precompiles a header with Clang, which takes a file that uses LibTorch from 15 s to about 2."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def compile_command(ctx, context, copts = []):
    """Returns the toolchain, and the flags with which it compiles C++ against `context`.

    Args:
      ctx: a rule's or aspect's context, with the `cpp` fragment and the C++ toolchain.
      context: a CompilationContext.
      copts: further flags.

    Returns:
      A CcToolchainInfo and a list of strings.
    """
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + copts,
        include_directories = context.includes,
        quote_include_directories = context.quote_includes,
        system_include_directories = context.system_includes,
        preprocessor_defines = depset(transitive = [context.defines, context.local_defines]),
        use_pic = True,
    )
    return toolchain, cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = variables,
    )

def _precompiled_header_impl(ctx):
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    toolchain, flags = compile_command(ctx, context, [
        "-fpch-instantiate-templates",
        "-Xclang",
        "-fno-pch-timestamp",
    ])
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = flags + ["-x", "c++-header", "-c", ctx.file.src.path, "-o", output.path],
        inputs = depset([ctx.file.src], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
        # Clang records absolute paths. Under this name they hold in every checkout.
        env = {"PWD": "/proc/self/cwd"},
        execution_requirements = {"no-sandbox": "1"},
        mnemonic = "CppPrecompile",
        progress_message = "Precompiling %{label}",
    )

    # Only the file travels: a target still has to depend on each library that it includes.
    files = depset([output, ctx.file.src], transitive = [context.headers])
    return [
        DefaultInfo(files = depset([output])),
        CcInfo(compilation_context = cc_common.create_compilation_context(headers = files)),
    ]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "src": attr.label(allow_single_file = [".h"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
