# shellcheck shell=bash
# Debian's OpenJDK runs tests/programs/java, whose leaks are known, first interpreted and then compiled.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

install "$inputs/memsampler" /tmp/memsampler
java=(/usr/lib/jvm/java-17-openjdk-*/bin/java)
show_logs() { cat /tmp/jvm.log /tmp/jvm.folded; }

# Prints the bytes of the stacks that match a regular expression.
bytes_of() { grep "$1" /tmp/jvm.folded | awk '{ sum += $NF } END { print sum + 0 }'; }

for scenario in known warm; do
    coproc shop { exec "${java[0]}" -Xbatch -cp "$inputs/java" shop.Shop "$PWD/$inputs/java/libimages.so" $scenario; }
    # shellcheck disable=SC2154 # coproc sets it.
    pid=$shop_PID
    read -r _ <&"${shop[0]}"
    rm -f /tmp/jvm.*
    /tmp/memsampler --pid "$pid" --malloc probe --sample-interval 0 --no-contents -o /tmp/jvm.msrec &>/tmp/jvm.log &
    recorder=$!
    wait_until "memsampler has attached" grep -q '^attached\|^error' /tmp/jvm.log
    echo >&"${shop[1]}"
    read -r _ <&"${shop[0]}"
    kill -TERM $recorder
    wait $recorder || fail "memsampler failed"
    expect "the JVM runs on" kill "$pid"
    wait "$pid" || true

    /tmp/memsampler report /tmp/jvm.msrec --metric malloc-live --format folded >/tmp/jvm.folded
    from_main='shop.Shop.main(String\[\]);.*;shop.Orders.place[^;]*'
    expect "JNI's blocks have their Java stack" test "$(bytes_of "$from_main;shop.Images.resize(int);Java_shop_Images_resize")" = 700000
    expect "the direct buffers have theirs" test "$(bytes_of "$from_main;shop.Cart.checkout(int, String);.*allocateMemory0")" -ge 1000000
    passed "the JVM's leaks in the scenario $scenario"
done
