#!/usr/bin/env bash
# Trains across two network namespaces as two machines, and compares with one process. Then cuts the
# link in mid-run, and checks that both ends give up. The master's name means a loopback address to
# the master itself, as on Debian and Ubuntu. Needs root and iproute2.
#
# Usage: ./bazelw build //examples/gpt:train //dist:launch && sudo tools/drills/two_machines.sh
set -euo pipefail

bin=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../bazel-bin
work=$(mktemp -d)
hosts=("baton-$$-0" "baton-$$-1")
trap 'for host in "${hosts[@]}"; do ip netns delete "$host"; done; rm -rf "$work"' EXIT

for host in "${hosts[@]}"; do ip netns add "$host"; done
ip link add wire netns "${hosts[0]}" type veth peer name wire netns "${hosts[1]}"
for i in 0 1; do
  ip -n "${hosts[i]}" address add "192.0.2.$((i + 1))/24" dev wire
  ip -n "${hosts[i]}" link set wire up
  ip -n "${hosts[i]}" link set lo up
done
echo "127.0.1.1 master" >"$work/hosts-0"
echo "192.0.2.1 master" >"$work/hosts-1"

train=("$bin/examples/gpt/train" --layers=2 --width=32 --heads=2 --context=16 --batch=8
  --microbatch=3 --dropout=0.1 --sample=0 --valid_fraction=0)

# start NAME FLAG...: two ranks on each machine.
start() {
  local name=$1
  shift
  launchers=()
  for i in 0 1; do
    # `ip netns exec` gives its command mounts of its own.
    # shellcheck disable=SC2016  # The inner shell expands these.
    ip netns exec "${hosts[i]}" sh -c 'mount --bind "$0" /etc/hosts && exec "$@"' "$work/hosts-$i" \
      "$bin/dist/launch" --nproc=2 --nnodes=2 --node_rank="$i" \
      --master_addr=master -- "${train[@]}" --pipeline=2 --data_parallel=2 \
      --out="$work/$name" "$@" 2>"$work/$name-$i.log" &
    launchers+=($!)
  done
}

losses() { sed -E 's/.*"loss":([^,]*),.*/\1/' "$work/$1/metrics.jsonl"; }

"${train[@]}" --pipeline=1 --steps=10 --out="$work/alone" 2>/dev/null
start across --steps=10
for pid in "${launchers[@]}"; do
  wait "$pid" || { cat "$work"/across-*.log; exit 1; }
done
paste <(losses alone) <(losses across) | awk '
  { error = $2 / $1 - 1; if (error < 0) error = -error; if (error > worst) worst = error }
  END { print NR " steps, largest relative difference " worst + 0; exit !(NR == 10 && worst < 1e-4) }'

start cut --steps=1000000 --timeout=8s
until [[ -s $work/cut/metrics.jsonl ]]; do
  kill -0 "${launchers[0]}"
  sleep 0.2
done
ip -n "${hosts[1]}" link set wire down
SECONDS=0
for pid in "${launchers[@]}"; do
  if wait "$pid"; then exit 1; fi
done
echo "both machines gave up within $SECONDS s of the cut, with a deadline of 8 s:"
for i in 0 1; do grep -m1 -E 'timed out|link was cut' "$work/cut-$i.log"; done
