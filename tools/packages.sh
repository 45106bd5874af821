# shellcheck shell=bash
# The packages that users depend on. For sourcing.

packages=(base checkpoint dist exported kernels lm loop module nn partition serialization)

# Prints the query for their public libraries. $1 is Baton's repository, such as @baton, or empty.
public_libraries() {
  local patterns=("${packages[@]/%//...}")
  echo "attr(testonly, 0, attr(visibility, public, kind(cc_library, set(${patterns[*]/#/$1//}))))"
}
