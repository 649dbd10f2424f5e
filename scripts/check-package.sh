#!/usr/bin/env bash
# Installs Skald as its users do, outside the checkout, and tries it there: from `npm pack`, and from a git URL (so HEAD).
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Whatever tries to compile an add-on fails.
export CC=false CXX=false

try() {
  echo "== Installing from $2"
  mkdir "$work/$1" && cd "$work/$1"
  echo '{ "private": true }' >package.json
  npm install --prefer-offline "$2"
  # npm 11 runs no install scripts unless they are allowed, so look for add-ons that older ones would build. msgpackr's is
  # optional and comes prebuilt.
  if find node_modules -name binding.gyp -not -path '*/msgpackr-extract/*' | grep .; then
    echo "These would have to be compiled." >&2
    exit 1
  fi
  npx --no skald dev bookstore --once --port 0
  test -f node_modules/skald-sagas/src/operator/console/assets/index.html
  test -f node_modules/skald-sagas/dist/operator/console/page/main.js

  echo "== A new project on it"
  npx --no skald init "$work/$1-project" && cd "$work/$1-project"
  if [[ $1 == git ]]; then
    # The same package again, without building it a second time.
    cp -R "$work/$1/node_modules" "$work/$1/package-lock.json" .
  fi
  npm install --prefer-offline
  node -p 'Object.keys(require("skald-sagas/package.json").exports).filter((path) => !path.endsWith(".json"))
    .map((path, n) => `export * as entry${n} from "skald-sagas${path.slice(1)}";`).join("\n")' >src/entries.ts
  node --input-type=module <src/entries.ts
  npm run typecheck
  # The declarations themselves must resolve too, also by Node's own rules.
  npx --no -- tsc --ignoreConfig --noEmit --strict --module nodenext --types node src/entries.ts
  npm test
  npm run dev -- --once --port 0
}

cd "$checkout"
try pack "$work/$(npm pack --silent --pack-destination "$work" | tail -n 1)"
try git "git+file://$checkout#$(git -C "$checkout" rev-parse HEAD)"
echo "The package installs and runs from both."
