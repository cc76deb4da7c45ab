#!/usr/bin/env bash
# Makes sure that the playground's tests find a Chromium or a Chrome. tests/playground/browser.py looks in the same places.
set -euo pipefail
for name in "${CHROMIUM:-chromium}" chromium-browser google-chrome \
  "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
  command -v "$name" >/dev/null && exit 0
done

echo "Installing Chromium for the tests"
if command -v apt-get >/dev/null; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
elif command -v brew >/dev/null; then
  brew install --cask google-chrome
else
  echo "Install Chromium, or set CHROMIUM to its path, then run this again." >&2
  exit 1
fi
