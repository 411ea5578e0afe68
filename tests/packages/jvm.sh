# shellcheck shell=bash
# Debian's OpenJDK runs tests/programs/java, whose leaks are known, first interpreted and then compiled.
# shellcheck source=tests/packages/runtime.sh
source tests/packages/runtime.sh

java=(/usr/lib/jvm/java-17-openjdk-*/bin/java)

for scenario in known warm; do
    start_target "${java[0]}" -Xbatch -cp "$inputs/java" shop.Shop "$PWD/$inputs/java/libimages.so" $scenario
    record_request
    from_main='shop.Shop.main(String\[\]);.*;shop.Orders.place[^;]*'
    expect_bytes 700000 "$from_main;shop.Images.resize(int);Java_shop_Images_resize"
    expect "the direct buffers have their Java stack" \
        test "$(bytes_of "$from_main;shop.Cart.checkout(int, String);.*allocateMemory0")" -ge 1000000
    end_target
    passed "the JVM's leaks in the scenario $scenario"
done

start_target "${java[0]}" -cp "$inputs/java" Many 200000
expect_line 'Many.Item  (200,000 objects' explain
expect "a static field holds them" grep 'Many.items > ' /tmp/target.report
end_target
passed "the JVM's heap"
