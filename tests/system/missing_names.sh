#!/bin/bash
# The kernel caches that a name is missing.
# Also runs under sanitizers
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

figure() {
    shoalctl stats --json m | jq "$1"
}

# lookups_are_few MOST COMMAND...: a slow machine lets names expire, so this may take several tries.
lookups_are_few() {
    local before lookups
    before=$(figure .operations.lookup)
    within 60 "${@:2}"
    lookups=$(($(figure .operations.lookup) - before))
    echo "$lookups lookups"
    ((lookups <= $1))
}

first_lookups_are_few() {
    sleep 1
    lookups_are_few "$@"
}

make_image volume 256M
mount_image volume m

step "a compile with 30 include paths asks for each missing name once"
mkdir -p m/include/{1..30}
printf '#include <%s.h>\n' stdio stdlib string unistd fcntl signal pthread math time netdb \
    sys/{socket,stat,mman,wait} >main.c
compile=(gcc -Im/include/{1..30} -E main.c -o /dev/null)
headers=$(gcc -M main.c | grep -o '\.h\b' | wc -l)
echo "each of $headers headers is sought in 30 places, and most are in bits/ or sys/"
eventually 30 first_lookups_are_few $((30 * headers / 3)) "${compile[@]}"

step "and the next compile for hardly any"
eventually 30 lookups_are_few 40 "${compile[@]}"
