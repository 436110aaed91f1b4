#!/usr/bin/env bash
# The `check` of the GPU bundle. It needs no Python, except to compare with PyTorch.
set -uo pipefail

STAGES=(ops training finetune memcheck racecheck vulkan record mlp-tiny mlp cnn gpt gpt-85m lora)

usage() {
  cat << EOF
Tests and times einloom on this machine's GPU, and writes a report without paths or names.

check [--rehearse] [-o REPORT] [STAGE...]

  -o REPORT   The Markdown file to write. It replaces an earlier report [gpu-report.md]
  --rehearse  Run a little of each stage, with a stand-in for the card. It needs g++.
  STAGE       ${STAGES[*]} [all]

\$PYTHON is the Python that has PyTorch, transformers and PEFT [python3]. NVIDIA's libraries are
taken from its packages, or else from the system. \$STAGE_SECONDS limits each stage [450].
Exit status: 0 the stages passed on a card, 1 one failed, 2 bad usage, 3 none failed, but one was
skipped, only rehearsed or short of its goal. Please attach the report to an issue of einloom.
EOF
}

refuse() {
  echo "check: $1" >&2
  exit 2
}

# A stage prints what belongs in the report, and sums it up with `conclude`.
FAILED=1 MISSED=3 SKIPPED=77

conclude() {
  echo "$2" > "$WORK/summary"
  exit "$1"
}

need_cuda() {
  [ -z "$CARD" ] || return
  [ -z "$REHEARSES" ] && ! nvidia-smi -L &> /dev/null && conclude $SKIPPED "there is no NVIDIA card"
  conclude $FAILED "the cuda device does not open"
}

need_vulkan() {
  [ -z "$VULKAN" ] || return
  conclude $SKIPPED "there is no Vulkan device. A software driver needs GGML_VK_VISIBLE_DEVICES=0"
}

need_python() {
  command -v "$PYTHON" > /dev/null || conclude $SKIPPED "\$PYTHON is not a program"
  "$PYTHON" -c "$1" 2>&1 | tail -n 1
  [ "${PIPESTATUS[0]}" = 0 ] || conclude $SKIPPED "\$PYTHON lacks $2"
}

# The start of what each test printed, of those in a log that did not pass or did not end.
show_failures() {
  awk 'function show() { printf "%s", text; text = ""; lines = 0 }
       /^\[ RUN/ { show() }
       /^\[ +(OK|SKIPPED) / { text = ""; lines = 0; next }
       !/^(\[[-=]+\]|Note: |Running main|$)/ && ++lines <= 16 { text = text $0 "\n" }
       END { show() }' "$1" | head -n 40
}

# run_tests FILTER TESTS_PER_PROCESS PROGRAM...: each process behind the words of $LAUNCHER. They
# are many and small, since a fault on the card fails all later tests of its process.
run_tests() {
  local filter=$1 size=$2 program count shards shard listed=0
  shift 2
  mkdir logs
  for program; do
    count=$(cd "$ROOT" && "build/tests/$program-tests" --gtest_list_tests --gtest_filter="$filter" \
      | grep -c '^  ')
    ((count > 0)) || conclude $FAILED "$program-tests lists no test"
    if [ -n "$REHEARSES" ]; then
      echo "$program $count $((count - 1))"
      listed=$((listed + 1))
    else
      shards=$(((count + size - 1) / size))
      for ((shard = 0; shard < shards; ++shard)); do echo "$program $shards $shard"; done
      listed=$((listed + count))
    fi
  done > shards
  LOGS=$PWD/logs FILTER=$filter timeout -k 5 $((STAGE_SECONDS * 9 / 10)) \
    xargs -P "$JOBS" -L 1 bash -c '
      cd "$ROOT" && GTEST_TOTAL_SHARDS=$2 GTEST_SHARD_INDEX=$3 ${LAUNCHER-} "build/tests/$1-tests" \
        --gtest_filter="$FILTER" --gtest_color=no > "$LOGS/$1-$3" 2>&1 \
        && grep -qF "[  PASSED  ]" "$LOGS/$1-$3" && touch "$LOGS/$1-$3.ok"
      true' shard < shards &
  # `timeout` starts a process group, which a signal to this one would miss.
  trap "kill $!" TERM
  wait

  local passed failed skipped log broken=0
  ended() { cat logs/* | grep "^\[ *$1 *\] .* ([0-9]* ms)$"; }
  passed=$(ended OK | wc -l) failed=$(ended FAILED | wc -l) skipped=$(ended SKIPPED | wc -l)
  { ended FAILED; ended SKIPPED; } | head -n 60
  for log in logs/*; do
    [[ $log == *.ok || -e $log.ok ]] || ((++broken > 8)) || {
      echo "--- ${log#logs/}"
      show_failures "$log"
    }
  done
  local left=$((listed - passed - failed - skipped))
  local summary="$passed of $listed tests; $failed failed, $skipped skipped, $left did not end"
  ((failed == 0 && left == 0 && broken == 0)) || conclude $FAILED "$summary; $broken processes failed"
  ((passed > 0)) || conclude $SKIPPED "$summary"
  conclude 0 "$summary"
}

stage_ops() {
  need_cuda
  run_tests '*/cuda' 20 cuda ops runtime targets
}

stage_training() {
  need_cuda
  run_tests '*/cuda' 10 train lora
}

sanitize() {
  need_cuda
  if [ -n "$REHEARSES" ]; then
    echo "The tests ran without compute-sanitizer, which needs a driver."
  else
    PATH=$PATH:/usr/local/cuda/bin
    command -v compute-sanitizer > /dev/null || conclude $SKIPPED "there is no compute-sanitizer"
    export LAUNCHER="compute-sanitizer --error-exitcode 1 --print-limit 5 $*"
  fi
  run_tests 'Kernels.*/cuda:Training.Follows*/cuda' 1 cuda
}

stage_memcheck() { sanitize --tool memcheck; }

# Only our own kernels, of which these use shared memory.
stage_racecheck() {
  sanitize --tool racecheck --kernel-name kns=loop_ --kernel-name kns=attention_ \
    --kernel-name kns=expert_ --kernel-name kns=recurrence_ --kernel-name kns=find_sequences_
}

# With the defaults of cuda, the loss must fall as it does on cpu in f32, to within a tenth.
stage_finetune() {
  need_cuda
  local examples=400 steps=20 i
  [ -z "$REHEARSES" ] || examples=40 steps=2
  for ((i = 0; i < examples; ++i)); do
    echo "{\"text\": \"Thread $((i * i)) is on shaft $((i % 8)).\"}"
  done > data.jsonl
  finetune() {
    "$ROOT/build/bin/einloom" finetune -m "$ROOT/tiny.gguf" --data data.jsonl -o "$1.gguf" --json \
      --steps $steps --batch 2 --length 128 --rate 3e-3 --validation-split 0.1 --samples 0 \
      --device "$@" > "$1.json" 2> "$1.log" && return
    tail -n 30 "$1.log"
    conclude $FAILED "finetune failed on $1"
  }
  finetune cpu --precision f32
  finetune cuda
  grep '^\(model\|not packed\|plan\|memory\) ' cuda.log
  number() { sed -n "s/.*\"validation_loss$2\": *\([0-9.e+-]*\).*/\1/p" "$1.json"; }
  local start wanted got
  start=$(number cpu _before) wanted=$(number cpu "") got=$(number cuda "")
  awk -v start="$start" -v wanted="$wanted" -v got="$got" \
    'BEGIN { exit !(got != "" && start > wanted && 100 * (got - wanted) ^ 2 < (start - wanted) ^ 2) }'
  conclude $? "the loss went from ${start:0:6} to ${got:0:6}, and on cpu to ${wanted:0:6}"
}

stage_vulkan() {
  need_vulkan
  run_tests '*/ggml_Vulkan0' 20 ggml ops runtime targets train lora
}

# A finding is the driver's fault or a false alarm, and we want to hear of either.
stage_record() {
  need_vulkan
  local einloom=$ROOT/build/bin/einloom about="a 1B model" workload=gpt status=0 unjudged=''
  [ -z "$REHEARSES" ] || workload=mlp-tiny
  if [ -n "$REHEARSES" ] || ! "$PYTHON" "$ROOT/bench/random_model.py" llama-1b model.gguf; then
    cp "$ROOT/tiny.gguf" model.gguf
    about="a tiny model"
  fi 2> /dev/null
  # record_and_check OPTION VALUE PROGRAM ARGUMENT...
  record_and_check() {
    echo "--- $3"
    "$einloom" record -o "$3.einloom" "$1" "$2" -- "$ROOT/build/bin/$3" "${@:4}" > run.log 2>&1 || {
      tail -n 30 run.log
      conclude $FAILED "$3 could not be recorded"
    }
    local weights=() device
    [ "$1" != --model ] || weights=("$1" "$2")
    for device in '' ggml:Vulkan0; do  # the recorded values, and then a replay
      "$einloom" check "$3.einloom" "${weights[@]}" ${device:+--device $device} > check.log 2>&1
      case $? in
        0) ;;
        3) unjudged="; some nodes were not judged" ;;
        *) status=$FAILED ;;
      esac
      head -n 60 check.log
    done
  }
  record_and_check --model model.gguf llama-simple -m model.gguf -ngl 99 -n 2 \
    "The shuttle carries the weft through the shed."
  grep -q 'Vulkan0 model buffer' run.log || conclude $FAILED "llama.cpp did not use the device"
  record_and_check --graphs last einloom-bench $workload --device ggml:Vulkan0 --seconds 0
  [[ -z $unjudged || $status != 0 ]] || status=$MISSED
  conclude $status "llama.cpp on $about, and a training step$unjudged"
}

compare() {
  need_cuda
  if [ -n "$REHEARSES" ]; then
    [[ $1 == mlp-tiny || $1 == lora ]] || conclude $SKIPPED "the stand-in would take too long"
    need_python 'import torch' PyTorch
  else
    need_python 'import torch; torch.ones(1, device="cuda")' "a PyTorch that runs on this card"
  fi
  [ "$1" != lora ] || need_python 'import peft' PEFT
  "$PYTHON" -B "$ROOT/bench/compare_gpu.py" "$1" ${REHEARSES:+--rehearse} > table 2> errors
  local status=$?
  cat table
  tail -n 25 errors
  [ -s table ] || conclude $FAILED "a program failed"
  conclude $status "$(tail -n 1 table)"
}

if [ "${1-}" = --stage ]; then
  cd "$TMPDIR" || exit
  ln -s "$ROOT/src" "$ROOT/tests" .  # the stand-in reads its headers from the current folder
  if declare -F "stage_$2" > /dev/null; then "stage_$2"; else compare "$2"; fi
  exit $FAILED
fi

REHEARSES='' report=gpu-report.md chosen=()
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) usage && exit ;;
    --rehearse) REHEARSES=yes ;;
    -o) shift && report=${1-} ;;
    *)
      [[ $1 != *' '* && " ${STAGES[*]} " == *" $1 "* ]] \
        || refuse "'$1' is unknown; the stages are ${STAGES[*]}"
      chosen+=("$1")
      ;;
  esac
  shift
done
[ ${#chosen[@]} -gt 0 ] || chosen=("${STAGES[@]}")
[[ ${STAGE_SECONDS:=450} =~ ^[1-9][0-9]+$|^[2-9]$ ]] || refuse "STAGE_SECONDS is a whole number from 2"
ROOT=$(dirname "$(readlink -f "$0")")
[ -x "$ROOT/build/bin/einloom" ] || refuse "this runs in a bundle. Use \`make gpu-check\`"
[ ! -s "$report" ] || [ "$(head -n 1 "$report")" = "# einloom on a GPU" ] \
  || refuse "$report is no report, and would be lost"
{ : >> "$report"; } 2> /dev/null || refuse "cannot write the report '$report'"

WORK=$(mktemp -d) || exit 2
trap 'rm -rf "$WORK"' EXIT
private=("$WORK" "$ROOT" "${HOME-}")
if [ -n "$REHEARSES" ]; then
  cp -a "$ROOT" "$WORK/bundle" || exit 2
  ROOT=$WORK/bundle
  export EINLOOM_TEST_SEEDS=3
  cp "$ROOT/build/tests/cuda/stand-in/lib/libeinloom-cuda.so" "$ROOT/build/lib/" || exit 2
fi

PYTHON=${PYTHON:-python3}
[[ $PYTHON != */* || $PYTHON == /* ]] || PYTHON=$PWD/$PYTHON
wheels=$("$PYTHON" -c 'import glob, nvidia
print(*(f for p in nvidia.__path__ for f in glob.glob(glob.escape(p) + "/*/lib")), sep=":")' 2> /dev/null)
[ -z "$wheels" ] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$wheels
# Containers have NVIDIA's Vulkan driver there.
export XDG_DATA_DIRS=${XDG_DATA_DIRS:-/usr/local/share:/usr/share}:/usr/local/nvidia/share
export EINLOOM_CUDA_CACHE=$WORK/kernels TRITON_CACHE_DIR=$WORK/triton HF_HUB_OFFLINE=1 LC_ALL=C.UTF-8

devices=$("$ROOT/build/bin/einloom" devices 2>&1)
verdict=$(($? != 0))
described() { sed -n "s/^$1  *[0-9.]* GiB  //p" <<< "$devices"; }
CARD=$(described cuda) VULKAN=$(described ggml:Vulkan0)
# A process may take two gigabytes of the card.
JOBS=$(nproc)
gigabytes=$(sed -n 's/^cuda  *\([0-9][0-9]*\).*/\1/p' <<< "$devices")
[ -z "$gigabytes" ] || JOBS=$((gigabytes / 2 < JOBS ? gigabytes / 2 + 1 : JOBS))
export ROOT WORK REHEARSES PYTHON CARD VULKAN JOBS STAGE_SECONDS

# Leaves only the last name of a path, and no name of this machine, its user or its cards.
scrub() {
  local text word
  text=$(tr -d '\000')
  for word in "${private[@]}"; do [ ${#word} -le 1 ] || text=${text//"$word"//.}; done
  for word in "$(uname -n)" "$(uname -n | cut -d . -f 1)" "$(id -un 2> /dev/null)"; do
    [ -z "$word" ] || text=$(sed "s/\<${word//[^[:alnum:]]/.}\>/NAME/g" <<< "$text")
  done
  sed -E -e "s#(^|[^[:alnum:]*/])\.?/[^[:space:]:\"']*/#\1#g" -e 's/GPU-[0-9a-f-]{36}/GPU-ID/g' \
    -e 's/\<([0-9]{1,3}\.){3}[0-9]{1,3}\>/ADDRESS/g' -e "s/\`\`\`/'''/g" <<< "$text" | cut -c 1-400
}

declare -A results summaries seconds
machine=$(
  {
    cat "$ROOT/VERSION"
    echo "$devices"
    nvidia-smi --query-gpu=name,driver_version,compute_cap,power.limit --format=csv,noheader
    "$PYTHON" -c 'import importlib.metadata as m
for d in m.distributions():
    if (d.name or "").startswith(("torch", "peft", "transformers", "nvidia-cudnn", "nvidia-cublas")):
        print(d.name, ".".join(d.version.split(".")[:3]))'
  } 2> /dev/null | scrub
)

write_report() {
  local stage
  {
    printf '# einloom on a GPU\n\n'
    [ -z "$REHEARSES" ] || printf '**A rehearsal. It says nothing about any card.**\n\n'
    printf '```text\n%s\n```\n\n| Stage | Result | Seconds | |\n|---|---|--:|---|\n' "$machine"
    for stage in "${STAGES[@]}"; do
      echo "| $stage | ${results[$stage]-not run} | ${seconds[$stage]-} | ${summaries[$stage]-} |"
    done
    for stage in "${STAGES[@]}"; do
      ! grep -qs . "$WORK/$stage.txt" \
        || printf '\n## %s\n\n```text\n%s\n```\n' "$stage" "$(cat "$WORK/$stage.txt")"
    done
  } > "$report"
}

# Whether the stage's device is hardware.
is_on_a_card() {
  [ -z "$REHEARSES" ] || return 1
  case $1 in
    vulkan | record) ! grep -qi 'llvmpipe\|lavapipe\|swiftshader' <<< "$VULKAN" ;;
    *) [[ $CARD != *stand-in* ]] ;;
  esac
}

echo "$machine"
write_report
trap 'kill "${running-}" 2> /dev/null; wait; exit 130' INT TERM HUP
for stage in "${chosen[@]}"; do
  mkdir "$WORK/stage"
  echo "it ended without a result" > "$WORK/summary"
  start=$SECONDS
  TMPDIR=$WORK/stage timeout -k 10 "$STAGE_SECONDS" bash "$ROOT/check" --stage "$stage" \
    < /dev/null > "$WORK/log" 2>&1 &
  running=$!
  wait $running
  case $? in
    0) is_on_a_card "$stage" && result=passed || result=rehearsed ;;
    "$MISSED") is_on_a_card "$stage" && result="fell short" || result=rehearsed ;;
    "$SKIPPED") result=skipped ;;
    124) result=FAILED && echo "it took over $STAGE_SECONDS seconds" > "$WORK/summary" ;;
    *) result=FAILED ;;
  esac
  rm -rf "$WORK/stage"
  results[$stage]=$result seconds[$stage]=$((SECONDS - start))
  summaries[$stage]=$(scrub < "$WORK/summary" | tr '|' ' ')
  head -n 400 "$WORK/log" | scrub > "$WORK/$stage.txt"
  write_report
  printf '%-10s %-10s %s\n' "$stage" "$result" "${summaries[$stage]}"
  [ "$result" != FAILED ] || verdict=1
  [[ $result == passed || $verdict == 1 ]] || verdict=3
done
echo "The report is $report"
exit $verdict
