# shellcheck shell=bash
# Runs the programs of examples/downstream and checks what they print. For sourcing.
#
# The caller sets `libraries`, the pinned environment, and `work`, a scratch folder, and stands in a
# copy of the example.
# shellcheck disable=SC2154

# shellcheck disable=SC2034  # For the caller.
all_programs=(partition load recompute data_parallel pipeline lora generate exported)

# against_python SCRIPT PROGRAM FILE: the script writes FILE, the program reads it, and both print the
# same numbers.
against_python() {
  local expected actual
  expected=$("$libraries/bin/python" "$1" "$3") && actual=$("$2" "$3") &&
    awk -v actual="$actual" -v expected="$expected" 'BEGIN {
      print actual, "against Python:", expected
      if (!(count = split(actual, a)) || count != split(expected, b)) exit 1
      for (i = 1; i <= count; ++i) if (a[i] !~ /^-?[0-9]/ || (a[i] - b[i]) ^ 2 > 1e-10) exit 1
    }'
}

# check_program PATH
check_program() {
  case ${1##*/} in
    partition) [[ $("$1") == $'[0, 1)\n[1, 2)\n[2, 4)' ]] ;;
    recompute) "$1" ;;
    load) against_python save.py "$1" "$work/model.pt" ;;
    exported) against_python export.py "$1" "$work/model.pt2" ;;
    generate) against_python save_llama.py "$1" "$work/llama" ;;
    *) "$1" | awk '{ print; loss[NR] = $4 } END { exit !(NR == 2 && loss[2] < loss[1] / 10) }' ;;
  esac
}
