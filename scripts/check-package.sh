#!/usr/bin/env bash
# Installs Skald as its users do, outside the checkout, and tries it there: from `npm pack`, from a git URL (so HEAD)
# and from its path.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Whatever tries to compile an add-on fails.
export CC=false CXX=false
# The ORMs, which the subpaths need.
peers=$(node -p 'const { peerDependencies, devDependencies } = require(process.argv[1]);
  Object.keys(peerDependencies).map((name) => `${name}@${devDependencies[name]}`).join(" ")' "$checkout/package.json")

# A module that imports the main entry point and each subpath named, or all of them.
write_entries() {
  echo 'export * as main from "skald-sagas";'
  for name in ${*:-$(basename -s .ts "$checkout"/src/subpaths/*)}; do
    echo "export * as $name from \"skald-sagas/$name\";"
  done
}

has_commonjs_build() {
  node --no-experimental-require-module -e 'require("skald-sagas"); require("skald-sagas/testing")'
}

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
  has_commonjs_build

  echo "== A new project on it"
  npx --no skald init "$work/$1-project" && cd "$work/$1-project"
  if [[ $1 == git ]]; then
    # The same package again, without building it a second time.
    cp -R "$work/$1/node_modules" "$work/$1/package-lock.json" .
  fi
  npm install --prefer-offline --ignore-scripts $peers
  write_entries >src/entries.ts
  node --input-type=module <src/entries.ts
  npm run typecheck
  # The declarations themselves must resolve too, also by Node's own rules. Those of the ORMs have errors of their own.
  write_entries contract testing >src/entries.ts
  npx --no -- tsc --ignoreConfig --noEmit --strict --module nodenext --types node src/entries.ts
  npm test
  npm run dev -- --once --port 0
}

cd "$checkout"
archive="$work/$(npm pack --silent --pack-destination "$work" | tail -n 1)"
try pack "$archive"

echo "== From CommonJS, Jest, TypeScript 5 and NestJS"
cp -R "$checkout/test/package/project" "$work/commonjs" && cd "$work/commonjs"
npm install --prefer-offline --ignore-scripts "$archive" $peers
write_entries >entries.ts
node "$checkout/scripts/check-commonjs.js"

try git "git+file://$checkout#$(git -C "$checkout" rev-parse HEAD)"

echo "== Installing from $checkout"
mkdir "$work/path" && cd "$work/path"
echo '{ "private": true }' >package.json
rm -r "$checkout/dist/commonjs"
npm install --prefer-offline "$checkout"
has_commonjs_build
echo "The package installs and runs from all three."
