"""Runs Python from the pinned environment, as the tests' oracle and the benchmarks' peer."""

_LAUNCHER = """\
#!/bin/bash
root=${{RUNFILES_DIR:-$0.runfiles}}/{workspace}
[[ -d $root ]] || root=$PWD
root=$(cd "$root" && pwd)
export PYTHONPATH=$root PYTHONDONTWRITEBYTECODE=1
{exports}
exec "$root/{python}" "$root/{main}" "$@"
"""

def _python_impl(ctx):
    exports = [
        'export %s="$root/%s"' % (variable, program.files_to_run.executable.short_path)
        for program, variable in ctx.attr.programs.items()
    ]
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(launcher, is_executable = True, content = _LAUNCHER.format(
        workspace = ctx.workspace_name,
        exports = "\n".join(exports),
        python = ctx.file.python.short_path,
        main = ctx.files.srcs[0].short_path,
    ))
    runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data + ctx.files.programs + [ctx.file.python])
    runfiles = runfiles.merge_all([
        target[DefaultInfo].default_runfiles
        for target in ctx.attr.data + ctx.attr.programs.keys()
    ])
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "programs": attr.label_keyed_string_dict(
        doc = "Programs, each with the environment variable that receives its absolute path.",
        allow_files = True,
    ),
    "python": attr.label(default = "@baton_python//:python", allow_single_file = True),
    "srcs": attr.label_list(
        doc = "The script to run, then modules that it imports by their path from the root.",
        allow_files = [".py"],
        allow_empty = False,
    ),
}

python_binary = rule(implementation = _python_impl, attrs = _ATTRS, executable = True)

python_test = rule(implementation = _python_impl, attrs = _ATTRS, test = True)
