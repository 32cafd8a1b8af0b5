#!/bin/sh
# The command of every Pod. Its arguments are the SHA-256 of the pool's binary (or `any`), that binary's architecture,
# and the role to run it in.
build=$1 machine=$2 role=$3
shift 2
file=/mitten/bin/mitten
link=/mitten/secret/link

fail() {
  echo "error: $*" >&2
  exit 125
}

is_the_build() {
  "$1" internal is-build "$build"
}

# The link is kept off the command line of every program that can take it otherwise.
fetch() {
  url=$(cat $link)
  case $url in
  file://*) cp "${url#file://}" "$1" ;;
  *)
    if command -v curl >/dev/null; then
      echo "url = \"$url\"" | curl --config - --fail --silent --show-error --location --retry 5 --output "$1"
    elif command -v python3 >/dev/null; then
      python3 -c 'import sys, urllib.request as it; it.urlretrieve(input(), sys.argv[1])' "$1" <$link
    elif command -v wget >/dev/null; then
      wget -q -O "$1" "$url"
    elif command -v bash >/dev/null && [ "${url%%:*}" = http ]; then
      # shellcheck disable=SC2016
      bash -c 'IFS=/ read -r _ _ host path; [[ $host = *:* ]] && port=${host##*:} || port=80
        exec 3<>"/dev/tcp/${host%:*}/$port"; printf "GET /%s HTTP/1.0\r\nHost: %s\r\n\r\n" "$path" "$host" >&3
        read -r status <&3; [[ $status = *" 200 "* ]] || { echo "$status" >&2; exit 1; }
        while read -r line && [ ${#line} -gt 1 ]; do :; done <&3; cat <&3 >"$0"' "$1" <$link
    else
      echo "the image has no curl, python3 or wget" >&2
      false
    fi
    ;;
  esac
}

if own=$(command -v mitten) && is_the_build "$own" 2>/dev/null; then
  exec "$own" internal init "$@"
fi
[ "$build" != any ] || fail "the image has no mitten on its PATH, which a pool from --dry-run needs for its master"
[ "$(uname -m)" = "$machine" ] ||
  fail "this node is $(uname -m), but Mitten's binary is for $machine: start the pool with a binary for the nodes"

until [ -e $file ]; do
  if [ -s $link ] && fetch $file.part; then
    chmod +x $file.part && mv $file.part $file
  elif [ "$role" = kubernetes-master ]; then
    echo "waiting for \`mitten pool start\` to send the binary" >&2
    tries=0
    until [ -e $file ] || [ $((tries += 1)) -gt 100 ]; do sleep 0.1; done
  else
    fail "the image lacks this build of Mitten, and the Pod could not fetch it from staging"
  fi
done
if ! said=$(is_the_build $file 2>&1); then
  rm -f $file
  fail "Mitten's binary does not run in this image, which needs a glibc at least as new as the binary's: $said"
fi
PATH=/mitten/bin:$PATH
exec $file internal init "$@"
