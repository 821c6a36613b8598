#!/usr/bin/env bash
# Takes the README's pictures from `transom demo`. Needs Xvfb, xterm, tmux, ImageMagick and DejaVu Sans Mono.
#
#   docs/pictures/make.sh [BINARY]
#
# THEME, SIZE, BACKGROUND, FOREGROUND and OUT change how they look and where they go.
set -euo pipefail

declare -r binary=$(realpath "${1:-target/release/transom}") out=${OUT:-$(dirname "$0")} scratch=$(mktemp -d)
declare -a started=()
export LC_ALL=C.UTF-8

screen() { tmux -S "$scratch/tmux" "$@"; }
press() { for key in "$@"; do screen send-keys "$key"; sleep 0.1; done; }
say() { screen send-keys -l "$1"; sleep 0.2; press Enter; }
shows() { screen capture-pane -p 2>/dev/null | grep -qE "$1"; }
wait_for() {
  for _ in {1..300}; do shows "$1" && return; sleep 0.1; done
  screen capture-pane -p >&2
  echo "gave up waiting for: $1" >&2
  return 1
}
# Clicks the first row of the context pane that holds a text.
choose() {
  local -i row column
  row=$(screen capture-pane -p | grep -nm1 "││.*$1" | cut -d: -f1)
  column=$(screen display -p '#{pane_width}')-12
  screen send-keys -l $'\e'"[<0;$column;${row}M"$'\e'"[<0;$column;${row}m"
  sleep 0.2
}
take() { sleep 0.4; import -window root png:- | convert - -trim +repage -strip -colors 255 "PNG8:$out/$1.png"; }
trap 'screen kill-server || true; kill "${started[@]}" 2>/dev/null || true; sleep 0.5; rm -rf "$scratch"' EXIT

Xvfb -displayfd 3 -screen 0 2800x1600x24 -nolisten tcp 3>"$scratch/display" 2>/dev/null &
started+=($!)
until [[ -s $scratch/display ]]; do sleep 0.1; done
export DISPLAY=:$(<"$scratch/display")

printf '%s\n' 'set -g status off' 'set -s escape-time 0' 'set -as terminal-features ",*:RGB"' >"$scratch/tmux.conf"
HOME=$scratch TMPDIR=$scratch xterm -fa 'DejaVu Sans Mono' -fs 12 -b 14 -bw 0 -geometry "${SIZE:-120x35}+20+20" \
  -bg "${BACKGROUND:-#1a1c25}" -fg "${FOREGROUND:-#d5d9e5}" \
  -e tmux -S "$scratch/tmux" -f "$scratch/tmux.conf" new env COLORTERM=truecolor "$binary" demo --theme "${THEME:-dark}" &
started+=($!)

wait_for 'Subagents'
sleep 2
take subagents
wait_for 'Tell me to'
wait_for 'enter send'
choose 'shell python3'
press Enter s k k k
take pager
press q
choose 'read docs/gateway'
press p
take workbench
press Escape
say 'Fix it, and show that it works'
wait_for 'Fixed in'
wait_for 'enter send'
say /compact
wait_for 'Refund'
take review
